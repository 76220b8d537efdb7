//! The options that choose cases, shared by every command that takes them.

use std::path::PathBuf;

use te_check_references::DtypeChoice;

use crate::plan::Selection;
use crate::suite::Glob;

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionArgs {
    /// Take the tests of this level and below: 1 every push, 2 pull requests, 3 nightly [default: all]
    #[arg(long, value_name = "N")]
    level: Option<u32>,

    /// YAML files or folders. Their tests replace the built-in ones, and all else in them is added
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub suite: Vec<PathBuf>,

    /// Keep the cases whose op, test name, suite name or id matches one of these
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    filter: Vec<Glob>,

    /// Take exactly these cases, whether or not a suite has them
    #[arg(long, value_name = "ID", num_args = 1..)]
    case: Vec<String>,

    /// Archs, such as sm90,gfx942 [default: those of the GPUs found]
    #[arg(long, value_name = "A,..", value_delimiter = ',')]
    arch: Vec<String>,

    /// Backends, such as cuda,emu [default: cuda, or emu where there is no GPU driver]
    #[arg(long, value_name = "B,..", value_delimiter = ',')]
    backend: Vec<String>,

    /// Keep the cases that have a tensor of one of these dtypes
    #[arg(long, value_name = "D,..", value_delimiter = ',')]
    dtype: Vec<DtypeChoice>,

    /// The seed of the inputs [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SelectionArgs {
    pub fn selection(&self) -> Selection {
        Selection {
            level: self.level,
            filters: self.filter.clone(),
            ids: self.case.clone(),
            archs: self.arch.clone(),
            backends: self.backend.clone(),
            dtypes: self.dtype.clone(),
            seed: self.seed,
        }
    }
}
