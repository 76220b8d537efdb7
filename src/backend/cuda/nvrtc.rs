//! Finds NVRTC, and compiles kernels to cubins with it.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::{result, sys};
use libloading::Library;

use crate::backend::Stop;
use crate::backend::device::Unit;
use crate::backend::hosted::cache;

const FOLDER_VARIABLE: &str = "TE_CHECK_NVRTC";
/// Prints the folders in which pip's NVRTC wheels put their libraries.
const WHEEL_FOLDERS: &str = "import glob, sys\nfor p in sys.path: print(*glob.glob(p + '/nvidia/cu*/lib'), sep='\\n')";

pub struct Nvrtc {
    pub version: String,
    /// Held open, so that cudarc's search by name finds these.
    _preloaded: Vec<Library>,
}

impl Nvrtc {
    /// A driver loads cubins of its own major version and older, so `newest_major` is the driver's.
    pub fn find(newest_major: i32) -> Result<Self> {
        let majors = || (12..=newest_major.min(13)).rev();
        let preloaded = if let Some(folder) = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            let found = majors().find_map(|major| preload(Path::new(&folder), major));
            found.with_context(|| {
                format!("{FOLDER_VARIABLE} is {}, which has no libnvrtc that fits", folder.display())
            })?
        } else {
            let installed = majors().find_map(|major| open(Path::new(&format!("libnvrtc.so.{major}"))));
            let elsewhere = || usual_folders().find_map(|folder| majors().find_map(|major| preload(&folder, major)));
            let Some(found) = installed.map(|library| vec![library]).or_else(elsewhere) else {
                let wheel = if newest_major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
                bail!(
                    "NVRTC was not found; install the CUDA toolkit, or `pip install {wheel}`, or set {FOLDER_VARIABLE}"
                );
            };
            found
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is loaded, and the pointers are to live integers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
        ensure!(
            major <= newest_major,
            "NVRTC {major}.{minor} is newer than the driver, which is for CUDA {newest_major}"
        );
        Ok(Self { version: format!("{major}.{minor}"), _preloaded: preloaded })
    }

    pub fn compile(&self, unit: &Unit) -> Result<Vec<u8>, Stop> {
        let arch = format!("--gpu-architecture={}", unit.hardware.name.replacen("sm", "sm_", 1));
        let options = [&arch, "--std=c++17", "--generate-line-info", "-DTE_TARGET_CUDA"];
        cache::compiled(&[&["nvrtc", &self.version, unit.source], &options[..]].concat(), || {
            cubin(unit.source, &options).map_err(|log| cache::compile_failure(unit.label, &log))
        })
    }
}

fn usual_folders() -> impl Iterator<Item = PathBuf> {
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let wheels = std::iter::once_with(|| Command::new("python3").args(["-c", WHEEL_FOLDERS]).output()).flatten();
    let wheels = wheels.flat_map(|output| {
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter(|line| !line.is_empty())
            .map(PathBuf::from)
            .collect::<Vec<_>>()
    });
    toolkits.map(|root| Path::new(&root).join("lib64")).chain(wheels)
}

fn open(path: &Path) -> Option<Library> {
    // SAFETY: NVRTC's libraries are made to be loaded at run time.
    unsafe { Library::new(path) }.ok()
}

/// NVRTC opens its builtins by name, so outside the loader's path both must be opened by ours.
fn preload(folder: &Path, major: i32) -> Option<Vec<Library>> {
    let builtins = format!("libnvrtc-builtins.so.{major}");
    let builtins =
        folder.read_dir().ok()?.flatten().find(|entry| entry.file_name().to_string_lossy().starts_with(&builtins))?;
    Some(vec![open(&builtins.path())?, open(&folder.join(format!("libnvrtc.so.{major}")))?])
}

/// The error is the compiler's log.
fn cubin(source: &str, options: &[&str]) -> Result<Vec<u8>, String> {
    let source = CString::new(source).map_err(|_| "error: the source holds a NUL byte")?;
    let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
    // SAFETY: the program is alive until the last line, `source` outlives it, the buffer has the size
    // that NVRTC asked for, and NVRTC ends its log with a NUL.
    unsafe {
        let mut size = 0;
        let compiled = result::compile_program(program, options)
            .and_then(|()| sys::nvrtcGetCUBINSize(program, &mut size).result())
            .and_then(|()| {
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            })
            .map_err(|error| match result::get_program_log(program) {
                Ok(log) if log.len() > 1 => CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned(),
                _ => error.to_string(),
            });
        result::destroy_program(program).map_err(|error| error.to_string()).and(compiled)
    }
}
