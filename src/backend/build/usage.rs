//! What a compiled kernel takes of a GPU, read from its binary and its compiler's log.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};

/// The type of the ELF note that holds an AMD code object's metadata.
const AMDGPU_METADATA: u32 = 32;

/// All but shared memory is for one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    /// On AMD, the vector and accumulation registers.
    pub registers: usize,
    pub spilled_bytes: usize,
    /// Spills, and arrays that are not kept in registers.
    pub stack_bytes: usize,
    pub shared_bytes: usize,
}

/// The `te_description` array of a cubin or a code object.
pub fn description(binary: &[u8]) -> Result<&[u8]> {
    let file = object::File::parse(binary)?;
    let symbol = file.symbol_by_name("te_description").context("it has no te_description")?;
    let section = file.section_by_index(symbol.section_index().context("te_description is not defined")?)?;
    section.data_range(symbol.address(), symbol.size())?.context("te_description has no value")
}

impl Usage {
    /// From what `ptxas -v` says. It lists the functions that a kernel calls too, and leaves out some zeros.
    pub fn of_ptxas(log: &str) -> Result<Self> {
        let largest = |unit: &str| {
            log.match_indices(unit).filter_map(|(at, _)| log[..at].split_whitespace().next_back()?.parse().ok()).max()
        };
        Ok(Self {
            registers: largest(" registers").context("NVRTC did not report its registers")?,
            spilled_bytes: largest(" bytes spill stores").unwrap_or(0),
            stack_bytes: largest(" bytes stack frame").max(largest(" bytes cumulative stack size")).unwrap_or(0),
            shared_bytes: largest(" bytes smem").unwrap_or(0),
        })
    }

    /// With the lanes of the warp that it was compiled for.
    pub fn of_code_object(binary: &[u8]) -> Result<(Self, u32)> {
        let file = object::read::elf::ElfFile64::<object::Endianness>::parse(binary)?;
        let note = file.section_by_name(".note").context("it has no notes")?;
        let mut notes =
            object::read::elf::NoteIterator::<object::elf::FileHeader64<_>>::new(file.endian(), 4, note.data()?)?;
        let note = notes.find_map(|note| note.ok().filter(|note| note.n_type(file.endian()).0 == AMDGPU_METADATA));
        let metadata: Metadata = rmp_serde::from_slice(note.context("it has no metadata")?.desc())?;
        let kernel = metadata.kernels.first().context("its metadata has no kernel")?;
        let usage = Self {
            registers: kernel.vector_registers,
            // Scalar registers spill into vector ones, and so are counted already.
            spilled_bytes: 4 * kernel.spilled_vector_registers,
            stack_bytes: kernel.stack_bytes,
            shared_bytes: kernel.shared_bytes,
        };
        Ok((usage, kernel.warp))
    }

    /// The larger of each figure.
    pub fn max(self, other: Self) -> Self {
        Self {
            registers: self.registers.max(other.registers),
            spilled_bytes: self.spilled_bytes.max(other.spilled_bytes),
            stack_bytes: self.stack_bytes.max(other.stack_bytes),
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
        }
    }
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".vgpr_count")]
    vector_registers: usize,
    #[serde(rename = ".vgpr_spill_count", default)]
    spilled_vector_registers: usize,
    #[serde(rename = ".private_segment_fixed_size")]
    stack_bytes: usize,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: usize,
    #[serde(rename = ".wavefront_size")]
    warp: u32,
}
