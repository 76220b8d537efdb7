//! Judges large outputs on a GPU, or on its emulation. `docs/gpu-judging.md` explains the method to users.
//!
//! The device only *screens*. It works out every element's value and bound with the kernels in `references/kernels/`, and
//! says how close each tile comes to failing. The CPU judges some tiles again, to check the device and to settle what is
//! close. An output passes if both find nothing. In every other case the CPU judges all of it, so a failure is always the
//! CPU's own.

mod arguments;
mod catalogue;
mod products;
mod screening;
mod session;
mod survey;

use serde::{Deserialize, Serialize};

pub use self::arguments::{Args, Word};
pub use self::catalogue::catalogue;
pub(crate) use self::products::{Accumulation, Shape, Term, WideOperands};
pub(crate) use self::screening::{Screen, Tile};
pub use self::session::{Placement, Session};
pub(crate) use self::survey::{Bounds, Survey, Totals, WORDS};

#[derive(rust_embed::Embed)]
#[folder = "kernels/"]
struct Files;

/// The source files of the judge's kernels, by the paths under which they include each other. They also include the
/// hosted kernels' prelude.
pub fn sources() -> impl Iterator<Item = (String, String)> {
    let text = |name: &str| String::from_utf8_lossy(&Files::get(name).expect("a listed name").data).into_owned();
    Files::iter().map(move |name| (format!("judge/{name}"), text(&name)))
}

/// Why the device gives no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Halt {
    /// The work is of a kind or a size that it does not take, or its findings do not amount to a pass.
    #[error("{0}")]
    Declined(String),
    #[error("the device failed: {0}")]
    Failed(String),
    #[error("the device and the CPU disagree: {0}")]
    Disagrees(String),
}

impl Halt {
    pub fn declined(why: impl Into<String>) -> Self {
        Self::Declined(why.into())
    }

    /// Whether the device cannot be trusted any longer.
    pub fn casts_doubt(&self) -> bool {
        !matches!(self, Self::Declined(_))
    }

    /// Declines with the first of these reasons that applies.
    pub(crate) fn decline_any<'a>(reasons: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), Self> {
        reasons.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| Err(Self::declined(why)))
    }
}

impl From<crate::Invalid> for Halt {
    fn from(invalid: crate::Invalid) -> Self {
        Self::Declined(invalid.0)
    }
}

/// An allocation on the device, aligned to 16 bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub id: usize,
    pub address: u64,
    pub bytes: usize,
}

/// An instance of one of the judge's kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    /// Among [`sources`].
    pub file: String,
    pub instance: String,
    samples: usize,
    /// The code that a formula adds.
    generated: String,
}

impl Kernel {
    pub fn new(file: &str, instance: &str) -> Self {
        Self { file: format!("judge/{file}"), instance: instance.to_owned(), samples: 0, generated: String::new() }
    }

    pub(crate) fn with(self, samples: usize, generated: &str) -> Self {
        Self { samples, generated: generated.to_owned(), ..self }
    }

    /// Its source, whose entry point is called `symbol`. `expand` gives a file with its includes in place.
    pub fn source(&self, symbol: &str, expand: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
        let (Self { instance, samples, generated, .. }, body) = (self, expand(&self.file)?);
        let own = format!("namespace judge {{\n{generated}using Instance = {instance};\n}}\n");
        Ok(format!("#define TE_SAMPLES {samples}\n{body}{own}TE_ENTRY({symbol}, judge::Instance)\n"))
    }
}

/// What the judge may use of a device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub bytes: usize,
    /// So many blocks keep all of it busy.
    pub blocks: usize,
}

/// What the judge needs of a GPU. Every call waits for its work to end.
pub trait Device {
    fn capacity(&self) -> Capacity;

    /// The new buffer may hold anything.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer, Halt>;

    /// Frees this buffer and all that were allocated after it.
    fn free_from(&mut self, first: Buffer);

    /// Replaces a whole buffer.
    fn write(&mut self, buffer: Buffer, bytes: &[u8]) -> Result<(), Halt>;

    fn read(&mut self, buffer: Buffer) -> Result<Vec<u8>, Halt>;

    fn launch(&mut self, kernel: &Kernel, blocks: usize, args: &[u8]) -> Result<(), Halt>;
}

/// Work for a device.
pub type Loan<'a> = &'a mut dyn FnMut(&mut dyn Device) -> Result<(), Halt>;

/// Hands out a device that no kernel under test can reach.
pub trait Lender: Sync {
    /// What results call the device: `gpu`, or `emu` if it is emulated.
    fn name(&self) -> &'static str;

    /// Whether so much [work](crate::Problem::work) is worth a device.
    fn takes(&self, work: usize) -> bool;

    /// Waits until the device is free, and runs `work` on it.
    fn lend(&self, work: Loan) -> Result<(), Halt>;

    /// Hears of a halt that [casts doubt](Halt::casts_doubt) on the device.
    fn distrust(&self, halt: &Halt);
}

/// Runs `work` on the lender's device, and frees what it allocated.
pub(crate) fn borrow<T>(lender: &dyn Lender, mut work: impl FnMut(&mut Session) -> Result<T, Halt>) -> Result<T, Halt> {
    let mut result = None;
    lender.lend(&mut |device| work(&mut Session::new(device)).map(|made| result = Some(made)))?;
    Ok(result.expect("a loan that ends well has run"))
}
