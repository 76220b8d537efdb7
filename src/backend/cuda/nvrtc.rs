//! Finds NVRTC, and compiles kernels to cubins with it.

use std::ffi::{CStr, CString, c_void};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::{result, sys};
use libloading::Library;

use crate::arch::Feature;
use crate::backend::Stop;
use crate::backend::device::Unit;
use crate::backend::environment::{matching, package_folders};
use crate::backend::hosted::{cache, toolchain};

const NEWEST_MAJOR: i32 = 13;
const FOLDER_VARIABLE: &str = "TE_CHECK_NVRTC";

pub struct Nvrtc {
    pub version: String,
    /// Of the library, since its version leaves out the patch level.
    fingerprint: String,
    /// From 12.9 on it has a cache of its own, and a hit in that has no log.
    has_cache: bool,
    /// Held open, so that cudarc's search by name finds these.
    _preloaded: Vec<Library>,
}

impl Nvrtc {
    /// A driver loads cubins of its own major version and older, so `newest_major` is the driver's.
    pub fn find(newest_major: i32) -> Result<Self> {
        let majors = || (12..=newest_major.min(NEWEST_MAJOR)).rev();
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
        // SAFETY: the library is loaded, and only the symbol's address is used.
        let library = toolchain::library_at(*unsafe { sys::culib().get::<*const c_void>("nvrtcVersion") }?);
        let fingerprint = library.as_deref().map(toolchain::fingerprint).unwrap_or_default();
        Ok(Self {
            version: format!("{major}.{minor}"),
            fingerprint,
            has_cache: (major, minor) >= (12, 9),
            _preloaded: preloaded,
        })
    }

    /// For a GPU that need not be here, and so for no driver in particular.
    pub fn for_absent(arch: &str) -> Result<Self> {
        let nvrtc = Self::find(NEWEST_MAJOR)?;
        if let Err(log) = nvrtc.cached("", arch) {
            bail!("NVRTC {} does not compile for {arch}: {}", nvrtc.version, log.trim());
        }
        Ok(nvrtc)
    }

    /// The cubin, and the log that tells its registers and spills.
    pub fn compile(&self, unit: &Unit) -> Result<(Vec<u8>, String), Stop> {
        // `wgmma` is only in the target that no later GPU runs, such as `sm_90a`.
        let arch = format!("{}{}", unit.hardware.name, if unit.hardware.has(Feature::Wgmma) { "a" } else { "" });
        self.cached(unit.source, &arch).map_err(|log| cache::compile_failure(unit.label, &log))
    }

    fn cached(&self, source: &str, arch: &str) -> Result<(Vec<u8>, String), String> {
        let arch = format!("--gpu-architecture={}", arch.replacen("sm", "sm_", 1));
        let mut options = vec![&arch, "--std=c++17", "--generate-line-info", "--ptxas-options=-v", "-DTE_TARGET_CUDA"];
        options.extend(self.has_cache.then_some("--no-cache"));
        let key = [&["nvrtc", &self.version, &self.fingerprint], &options[..]].concat();
        let entry = toolchain::compiled_by_library(&key, source, || log_and_cubin(source, &options))?;
        let log = CStr::from_bytes_until_nul(&entry).map_err(|error| error.to_string())?;
        Ok((entry[log.count_bytes() + 1..].to_vec(), log.to_string_lossy().into_owned()))
    }
}

fn usual_folders() -> impl Iterator<Item = PathBuf> {
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let sites = std::iter::once_with(package_folders).flatten().flatten();
    let wheels = sites.flat_map(|site| matching(&site, "nvidia/cu*/lib"));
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

/// The log, a NUL and the cubin. The error is the log alone.
fn log_and_cubin(source: &str, options: &[&str]) -> Result<Vec<u8>, String> {
    let source = CString::new(source).map_err(|_| "error: the source holds a NUL byte")?;
    let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
    // SAFETY: the program is alive until the last line, `source` outlives it, the buffer has the size
    // that NVRTC asked for, and NVRTC ends its log with a NUL.
    unsafe {
        let mut size = 0;
        let cubin = result::compile_program(program, options)
            .and_then(|()| sys::nvrtcGetCUBINSize(program, &mut size).result())
            .and_then(|()| {
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            });
        let log = result::get_program_log(program).ok().filter(|log| log.len() > 1);
        let log = log.map(|log| CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned());
        let compiled = match cubin {
            Ok(cubin) => Ok([log.unwrap_or_default().as_bytes(), &[0], &cubin].concat()),
            Err(error) => Err(log.unwrap_or_else(|| error.to_string())),
        };
        result::destroy_program(program).map_err(|error| error.to_string()).and(compiled)
    }
}
