//! Finds hipRTC, and calls it.
//!
//! It compiles one program at a time in a process, and takes the process down when it crashes, so each compilation
//! gets a process of its own: `te-check hiprtc`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use libloading::os::unix::Library;

use super::rocm::{self, load};

type Program = *mut c_void;

/// The compiler behind hipRTC, which lies beside it.
pub fn comgr_beside(library: &Path) -> Option<PathBuf> {
    rocm::file_in(library.parent()?, "libamd_comgr")
}

/// The library's real path, which ends in its version. `hiprtcVersion` would not tell releases apart.
pub fn find(runtime: Option<&Path>) -> Option<PathBuf> {
    let beside = runtime.and_then(|runtime| rocm::file_in(runtime.parent()?, "libhiprtc"));
    beside.or_else(|| rocm::find("libhiprtc", "hiprtcCompileProgram"))?.canonicalize().ok()
}

/// hipRTC 6.3 crashes on an arch that it does not know, so its compiler is asked first.
fn knows(comgr: &Library, arch: &str) -> Result<bool> {
    // SAFETY: these are the signatures in amd_comgr.h, and the names are static strings.
    unsafe {
        let count_isas = comgr.get::<unsafe extern "C" fn(*mut usize) -> c_int>("amd_comgr_get_isa_count")?;
        let name_isa =
            comgr.get::<unsafe extern "C" fn(usize, *mut *const c_char) -> c_int>("amd_comgr_get_isa_name")?;
        let (mut count, wanted) = (0, format!("amdgcn-amd-amdhsa--{arch}"));
        ensure!(count_isas(&mut count) == 0, "its comgr does not list its archs");
        Ok((0..count).any(|index| {
            let mut name = ptr::null();
            name_isa(index, &mut name) == 0 && CStr::from_ptr(name).to_bytes() == wanted.as_bytes()
        }))
    }
}

/// The arguments of `te-check hiprtc`.
#[derive(clap::Args)]
pub struct Compilation {
    library: PathBuf,
    arch: String,
    input: PathBuf,
    output: PathBuf,
    options: Vec<String>,
}

impl Compilation {
    /// The error is the compiler's log.
    pub fn run(&self) -> Result<()> {
        let comgr = comgr_beside(&self.library).context("there is no libamd_comgr beside it")?;
        ensure!(knows(load(&comgr)?, &self.arch)?, "it does not know {}", self.arch);

        let source = CString::new(std::fs::read(&self.input)?).context("the source holds a NUL byte")?;
        let target = format!("--offload-arch={}", self.arch);
        let options: Vec<_> = self.options.iter().chain([&target]).map(|it| CString::new(it.as_str())).try_collect()?;
        Ok(std::fs::write(&self.output, code_object(load(&self.library)?, &source, &options)?)?)
    }
}

fn code_object(hiprtc: &Library, source: &CStr, options: &[CString]) -> Result<Vec<u8>> {
    type Text = *const c_char;
    type Create = unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
    let options = options.iter().map(|option| option.as_ptr()).collect_vec();
    // SAFETY: these are the signatures in hiprtc.h. Each string outlives the call that takes it, and each buffer has
    // the size that hipRTC asked for. The program is left to the end of the process.
    unsafe {
        let mut program = ptr::null_mut();
        let create = hiprtc.get::<Create>("hiprtcCreateProgram")?;
        let status = create(&mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, ptr::null(), ptr::null());
        ensure!(status == 0, "hiprtcCreateProgram returned {status}");
        let fetch = |getter: &str| -> Result<Vec<u8>> {
            let measure = hiprtc.get::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(format!("{getter}Size"))?;
            let copy = hiprtc.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(getter)?;
            let mut size = 0;
            ensure!(measure(program, &mut size) == 0, "{getter}Size failed");
            let mut bytes = vec![0; size];
            ensure!(size == 0 || copy(program, bytes.as_mut_ptr()) == 0, "{getter} failed");
            Ok(bytes)
        };
        let compile =
            hiprtc.get::<unsafe extern "C" fn(Program, c_int, *const Text) -> c_int>("hiprtcCompileProgram")?;
        let status = compile(program, options.len() as c_int, options.as_ptr());
        ensure!(
            status == 0,
            "{}\nhiprtcCompileProgram returned {status}",
            String::from_utf8_lossy(&fetch("hiprtcGetProgramLog")?).trim_end_matches(['\0', '\n'])
        );
        fetch("hiprtcGetCode")
    }
}
