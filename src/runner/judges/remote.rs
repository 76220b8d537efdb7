//! The runner's side of a judge's worker: a device whose every call is an order to that worker.

use te_check_references::device::{Buffer, Capacity, Device, Halt, Kernel, Loan};

use crate::arch::Hardware;
use crate::bulk;
use crate::runner::protocol::{Answer, Order};
use crate::runner::worker::Worker;

struct Remote<'a> {
    worker: &'a mut Worker,
    capacity: Capacity,
}

pub fn lend(worker: &mut Worker, hardware: &Hardware, keeps_memory: bool, work: Loan) -> Result<(), Halt> {
    let Answer::Capacity(capacity) = worker.order(&Order::Begin(hardware.clone()))? else { return Err(out_of_turn()) };
    let result = work(&mut Remote { worker, capacity });
    result.and(worker.order(&Order::End { keeps_memory }).map(drop))
}

fn out_of_turn() -> Halt {
    Halt::Failed("its worker answered another order".to_owned())
}

impl Remote<'_> {
    fn shared(&mut self, buffer: Buffer) -> Result<&mut [u8], Halt> {
        // SAFETY: the worker waits for its next order, and neither side takes views.
        let bytes = unsafe { self.worker.arena.0.bytes(0..buffer.bytes) };
        bytes.map_err(|error| Halt::Declined(format!("no memory can be shared with the judge's worker: {error}")))
    }
}

impl Device for Remote<'_> {
    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer, Halt> {
        if let Answer::Buffer(buffer) = self.worker.order(&Order::Allocate(bytes))? {
            Ok(buffer)
        } else {
            Err(out_of_turn())
        }
    }

    fn free_from(&mut self, first: Buffer) {
        // A worker that fails at this refuses the next order too.
        let _ = self.worker.order(&Order::FreeFrom(first));
    }

    fn write(&mut self, buffer: Buffer, bytes: &[u8]) -> Result<(), Halt> {
        bulk::copy(bytes, self.shared(buffer)?);
        self.worker.order(&Order::Write(buffer)).map(drop)
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<u8>, Halt> {
        self.worker.order(&Order::Read(buffer))?;
        let mut bytes = Vec::new();
        bulk::append(self.shared(buffer)?, &mut bytes);
        Ok(bytes)
    }

    fn launch(&mut self, kernel: &Kernel, blocks: usize, args: &[u8]) -> Result<(), Halt> {
        self.worker.order(&Order::Launch { kernel: kernel.clone(), blocks, args: args.to_vec() }).map(drop)
    }
}
