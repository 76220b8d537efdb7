//! Finds ROCm's libraries, wherever it was installed, with no `LD_LIBRARY_PATH`.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use libloading::os::unix::Library;

use super::topology;
use crate::backend::environment::{matching, package_folders, variable};
use crate::backend::hosted::toolchain::library_at;

/// The loader finds a library only by its whole name, which ends in the major version unless headers are installed too.
const MAJORS: std::ops::RangeInclusive<u32> = 6..=12;

fn named_by_variables() -> impl Iterator<Item = PathBuf> {
    ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(variable).map(PathBuf::from)
}

/// Those of AMD's system packages. Of several versions, the last in alphabetical order comes first.
fn under_opt() -> impl Iterator<Item = PathBuf> {
    let patterns = ["rocm", "rocm/core", "rocm/core-*", "rocm-*"];
    patterns.into_iter().flat_map(|pattern| matching(Path::new("/opt"), pattern).collect_vec().into_iter().rev())
}

/// Those of pip's `rocm-sdk`, and the copy inside PyTorch's wheel. Asking Python takes a moment, so a machine with no
/// AMD GPU does not.
fn in_wheels() -> impl Iterator<Item = PathBuf> {
    let may_have_gpu = || !topology::gpus(Path::new("/"), &[]).is_empty() || Path::new("/dev/dxg").exists();
    let folders = std::iter::once_with(move || {
        // Where pip installed te-check itself, its environment need not be activated.
        let prefix = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.parent()?.to_owned()));
        let own = prefix.iter().flat_map(|prefix| matching(prefix, "lib/python*/site-packages")).collect_vec();
        if may_have_gpu() { [package_folders().unwrap_or_default(), own].concat() } else { own }
    });
    folders.flatten().flat_map(|site| ["_rocm_sdk*", "torch"].map(|name| matching(&site, name))).flatten()
}

/// The folders that may hold a `lib` of ROCm's, other than pip's.
pub fn installations() -> impl Iterator<Item = PathBuf> {
    named_by_variables().chain(under_opt())
}

/// The value of `LD_PRELOAD` for a process that will load ROCm, if that brings its own C++ library, as conda's does.
/// te-check starts with the system's, which may be too old for it, and a process cannot have both.
pub fn preload() -> Option<String> {
    let own = named_by_variables().map(|root| root.join("lib/libstdc++.so.6")).find(|path| path.is_file())?;
    let inherited = variable("LD_PRELOAD").map(PathBuf::from);
    Some(inherited.iter().chain([&own]).map(|path| path.display()).join(":"))
}

/// The library with this stem, such as `libhiprtc`, in `folder`.
pub fn file_in(folder: &Path, stem: &str) -> Option<PathBuf> {
    matching(folder, &format!("{stem}.so*")).find(|path| path.is_file())
}

/// It stays loaded, since LLVM and the runtime register handlers for the exit.
pub fn load(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: ROCm's libraries are made to be loaded at run time.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

pub fn file_of(library: &Library, symbol: &str) -> Option<PathBuf> {
    // SAFETY: only the symbol's address is used.
    library_at(*unsafe { library.get::<*const c_void>(symbol) }.ok()?)
}

/// The library with this stem, which defines `symbol`: under the variables, on the loader's path, in pip's wheels, or
/// under /opt.
pub fn find(stem: &str, symbol: &str) -> Option<PathBuf> {
    let under = |root: PathBuf| ["lib", "lib64"].into_iter().find_map(|lib| file_in(&root.join(lib), stem));
    let mut names = [format!("{stem}.so")].into_iter().chain(MAJORS.rev().map(|major| format!("{stem}.so.{major}")));
    named_by_variables()
        .find_map(under)
        .or_else(|| names.find_map(|name| file_of(load(name.as_ref()).ok()?, symbol)))
        .or_else(|| in_wheels().chain(under_opt()).find_map(under))
}
