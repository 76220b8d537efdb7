//! A judge's worker process. It carries out orders on its device until the runner hangs up.

use std::io;
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use te_check_references::device::{Buffer, Device, Halt};

use crate::backend::judge::{JudgeDevice, Lent};
use crate::runner::arena::Arena;
use crate::runner::protocol::{Answer, Open, Opened, Order, Reply};
use crate::runner::serve::reply;

/// How long freed memory is kept for the next case.
const LINGER: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub fn serve(
    open: &Open,
    runner: &UnixStream,
    lines: impl Iterator<Item = io::Result<String>>,
    mut arena: Arena,
) -> Result<()> {
    let opened = JudgeDevice::open(open.engine, open.gpu);
    reply(&Reply::Opened(opened.as_ref().map(|_| Opened::default()).map_err(|error| format!("{error:#}"))));
    let (mut device, mut orders) = (opened?, lines.map(|line| anyhow::Ok(serde_json::from_str(&line?)?)));
    while let Some(order) = orders.next() {
        let Order::Begin(hardware) = order? else { bail!("an order came before its loan began") };
        let mut lent = device.lend(&hardware);
        reply(&Reply::Answered(Ok(Answer::Capacity(lent.capacity()))));
        let keeps_memory = loop {
            match orders.next().transpose()? {
                None => return Ok(()),
                Some(Order::End { keeps_memory }) => break keeps_memory,
                Some(order) => reply(&Reply::Answered(carry_out(order, &mut lent, &mut arena))),
            }
        };
        if !keeps_memory {
            device.rest();
        }
        reply(&Reply::Answered(Ok(Answer::Done)));
        if poll(&mut [PollFd::new(runner, PollFlags::IN)], Some(&LINGER)) == Ok(0) {
            device.rest();
        }
    }
    Ok(())
}

fn carry_out(order: Order, device: &mut Lent, arena: &mut Arena) -> Result<Answer, Halt> {
    fn shared(arena: &mut Arena, buffer: Buffer) -> Result<&mut [u8], Halt> {
        // SAFETY: the runner waits for the answer, and neither side takes views.
        unsafe { arena.0.bytes(0..buffer.bytes) }.map_err(|error| Halt::Declined(error.to_string()))
    }
    match order {
        Order::Allocate(bytes) => return device.allocate(bytes).map(Answer::Buffer),
        Order::FreeFrom(first) => device.free_from(first),
        Order::Write(buffer) => device.write(buffer, shared(arena, buffer)?)?,
        Order::Read(buffer) => device.read_into(buffer, shared(arena, buffer)?)?,
        Order::Launch { kernel, blocks, args } => device.launch(&kernel, blocks, &args)?,
        Order::Begin(_) | Order::End { .. } => return Err(Halt::Failed("a loan began twice".to_owned())),
    }
    Ok(Answer::Done)
}
