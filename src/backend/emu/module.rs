//! A compiled kernel, loaded into this process.

use std::ffi::c_void;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Result, ensure};
use libloading::Library;
use rustix::fs::{MemfdFlags, memfd_create};

use super::abi::{MACHINE_ABI, Machine};

pub struct Module {
    pub label: String,
    pub warp: u32,
    pub description: [i32; 5],
    pub machine: *mut Machine,
    pub run: unsafe extern "C" fn(arguments: *const u8),
    pub static_shared: *mut [u8],
    /// The library lives in memory, so that a cache on a `noexec` mount, or none, is no obstacle.
    file: File,
    _library: Library,
}

fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// The address at which the library that holds `address` was loaded.
fn library_base(address: usize) -> Option<usize> {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only compares the address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then_some(info.dli_fbase as usize)
    }
}

impl Module {
    /// A module is never unloaded: the loader knows it by a path that a later one would reuse.
    pub fn load(label: &str, warp: u32, library: &[u8]) -> Result<&'static Self> {
        let mut file = File::from(memfd_create("kernel", MemfdFlags::CLOEXEC)?);
        file.write_all(library)?;
        // SAFETY: running the kernel under test is this worker process's purpose. `TE_ENTRY` in
        // kernels/prelude/emu.h gives these symbols these types, and `abi` vouches for `Machine`.
        let module: &Self = unsafe {
            let library = Library::new(path_of(&file))?;
            let [start, end] = **library.get::<*const [*mut u8; 2]>("te_static_shared")?;
            Box::leak(Box::new(Self {
                label: label.to_owned(),
                warp,
                description: **library.get::<*const [i32; 5]>("te_description")?,
                machine: *library.get("te_machine")?,
                run: *library.get("te_run")?,
                static_shared: std::ptr::slice_from_raw_parts_mut(start, end as usize - start as usize),
                file,
                _library: library,
            }))
        };
        // SAFETY: every version of `Machine` starts with this number.
        let abi = unsafe { module.machine.cast::<u32>().read() };
        ensure!(abi == MACHINE_ABI, "its prelude has emulator interface {abi}, and this te-check has {MACHINE_ABI}");
        Ok(module)
    }

    /// The block and the thread that are running, or that ran last.
    pub fn position(&self) -> (u32, u32) {
        // SAFETY: the module exports a `Machine`, and it is written only while no kernel code runs.
        unsafe { ((*self.machine).block[0], (*self.machine).thread[0]) }
    }

    /// The source line of an instruction, and those it was inlined into, if binutils can tell.
    pub fn locate(&self, instruction: usize) -> Option<String> {
        let base = library_base(instruction).filter(|&base| Some(base) == library_base(self.run as usize))?;
        let offset = format!("{:#x}", instruction - base);
        let output = Command::new("addr2line")
            .args(["--inlines", "--basenames", "-e", &path_of(&self.file), &offset])
            .output()
            .ok()?;
        let lines = String::from_utf8_lossy(&output.stdout);
        let places = lines.lines().filter_map(|line| line.split(' ').next()).filter(|place| !place.contains('?'));
        // The outermost is the `TE_ENTRY` line that the host appended.
        let mut places: Vec<_> = places.collect();
        places.truncate(places.len().saturating_sub(1).clamp(1, 3));
        (!places.is_empty()).then(|| places.join(" from "))
    }
}
