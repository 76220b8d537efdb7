//! The arch of a GPU that has no arch file. It is measured, once for each command.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::backend::Gpu;
use crate::suite::{Suites, arch_file};

/// By name, each such arch with what the reports must say about it.
static MEASURED: Mutex<BTreeMap<String, (Arc<Arch>, String)>> = Mutex::new(BTreeMap::new());

/// Has `te-check probe` measure the GPU. In a process of its own, a fault of the GPU's does not end this one.
pub fn probed(gpu: &Gpu) -> Result<Arch> {
    let output = Command::new(std::env::current_exe()?).args(["probe", "--gpu", &gpu.ordinal.to_string()]).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        complaint.lines().next().unwrap_or("it crashed").trim_start_matches("error: ")
    );
    let file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    std::fs::write(&file, output.stdout)?;
    Ok(Arc::unwrap_or_clone(Suites::load_archs(&[file.path().to_owned()])?.arch(&gpu.arch)?))
}

/// The arch of the GPU's file, or else a measured one.
pub fn arch_of(suites: &Suites, gpu: &Gpu) -> Arc<Arch> {
    let measure = || {
        let (arch, how) = match probed(gpu) {
            Ok(arch) if arch.precision.matrix_cores.is_empty() => (
                arch,
                "and no matrix instruction that te-check can measure, so it is held to plain f32 sums".to_owned(),
            ),
            Ok(arch) => (arch, "so te-check measured its matrix cores, as `te-check probe` does".to_owned()),
            Err(why) => {
                (gpu.plain_arch(), format!("and cannot be measured ({why:#}), so it is held to plain f32 sums"))
            }
        };
        let note =
            format!("{} has no arch file, {how}; the file would be `{}`", gpu.arch, arch_file::in_one_line(&arch));
        (Arc::new(arch), note)
    };
    suites.arch(&gpu.arch).unwrap_or_else(|_| {
        MEASURED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(gpu.arch.clone())
            .or_insert_with(measure)
            .0
            .clone()
    })
}

/// One for each arch that [`arch_of`] has measured.
pub fn notes() -> Vec<String> {
    MEASURED.lock().unwrap_or_else(PoisonError::into_inner).values().map(|(_, note)| note.clone()).collect()
}
