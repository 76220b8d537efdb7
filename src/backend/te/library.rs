//! The loaded library: its functions by name, called inside a C++ frame that catches what they throw.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;

use te_check_references::Fp8Flavour;
use te_check_reports::FailureKind;

use super::errors;
use super::installation::Installation;
use super::release::Release;
use super::tensors::Basic;
use crate::arch::Vendor;
use crate::backend::Stop;

/// The functions that have C++ linkage, with their mangled parameters up to the type of the stream.
const MANGLED: &[(&str, &str)] = &[("nvte_permute", "PvS_S_S_S_S_S_iiiiP"), ("nvte_unpermute", "PvS_S_S_iiiP")];

/// As in `guard.cpp`.
#[repr(C)]
struct Frame {
    words: [u64; 40],
    floats: [f32; 8],
}

unsafe extern "C" {
    fn te_check_guarded_call(
        function: *mut c_void,
        frame: &Frame,
        result: &mut u64,
        message: *mut c_char,
        room: usize,
    ) -> bool;
}

pub struct Library {
    /// Never closed: its handles and streams are torn down at exit, in an order of its own.
    handle: ManuallyDrop<libloading::os::unix::Library>,
    path: String,
    pub vendor: Vendor,
    pub release: Release,
    pub gpu: usize,
    /// What its two FP8 dtypes mean on this GPU.
    pub fp8: Fp8Flavour,
}

impl Library {
    pub fn load(installation: &Installation, release: Release, gpu: usize) -> anyhow::Result<Self> {
        let (handle, path) = (ManuallyDrop::new(installation.load()?), installation.path.display().to_string());
        let mut library = Self { handle, path, vendor: installation.vendor, release, gpu, fp8: Fp8Flavour::Ocp };
        // SAFETY: it takes no arguments. ROCm builds from before there was a choice lack it.
        let fnuz = unsafe { library.call("nvte_uses_fp8_fnuz", &[], &[]) }.map(|flag| flag as u8 != 0);
        if fnuz.unwrap_or(library.vendor == Vendor::Amd) {
            library.fp8 = Fp8Flavour::Fnuz;
        }
        Ok(library)
    }

    pub fn versions(&self) -> BTreeMap<String, String> {
        let own = [("transformer_engine", self.release.label.clone()), ("te_lib", self.path.clone())];
        let others = [("cublas", "cublasLtGetVersion"), ("cudnn", "cudnnGetVersion")].map(|(name, function)| {
            // SAFETY: both take no arguments.
            let number = unsafe { self.call(function, &[], &[]) }.ok()?;
            Some((name, format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)))
        });
        own.into_iter().chain(others.into_iter().flatten()).map(|(name, version)| (name.to_owned(), version)).collect()
    }

    /// A function of the library, or of one that it needs.
    fn address(&self, function: &str) -> Result<*mut c_void, Stop> {
        let stream = if self.vendor == Vendor::Amd { "12ihipStream_t" } else { "11CUstream_st" };
        let mangled = MANGLED.iter().filter(|(name, _)| *name == function);
        let mangled = mangled.map(|(name, parameters)| format!("_Z{}{name}{parameters}{stream}", name.len()));
        // SAFETY: only the address is taken.
        let find = |symbol: String| unsafe { self.handle.get::<*mut c_void>(symbol.as_str()) }.ok();
        let found = std::iter::once(function.to_owned()).chain(mangled).find_map(find).map(|symbol| symbol.into_raw());
        found.ok_or_else(|| Stop::Unsupported(format!("this build of {} has no {function}", self.release.label)))
    }

    pub fn has(&self, function: &str) -> bool {
        self.address(function).is_ok()
    }

    /// Returns the whole register that holds the result, if there is one.
    ///
    /// # Safety
    /// `words` must be the function's integer and pointer parameters in order, and `floats` the others.
    pub unsafe fn call(&self, function: &str, words: &[u64], floats: &[f32]) -> Result<u64, Stop> {
        let mut frame = Frame { words: [0; _], floats: [0.0; _] };
        frame.words[..words.len()].copy_from_slice(words);
        frame.floats[..floats.len()].copy_from_slice(floats);
        let (address, mut result, mut message) = (self.address(function)?, 0, [0u8; 2048]);
        // SAFETY: the caller vouches for the arguments, and the message has the room that is stated.
        if unsafe { te_check_guarded_call(address, &frame, &mut result, message.as_mut_ptr().cast(), message.len()) } {
            return Ok(result);
        }
        Err(errors::thrown(function, &CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy()))
    }

    /// The row-wise data of a tensor, which is how a query answers.
    ///
    /// # Safety
    /// `tensor` must be a live handle. Only a bad one makes the library throw here.
    pub unsafe fn data_of(&self, tensor: u64) -> Result<Basic, Stop> {
        let address = self.address("nvte_get_tensor_param")?;
        // SAFETY: this is its signature in every known release.
        Ok(unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(u64, i32) -> Basic>(address)(tensor, 0) })
    }

    /// Reports and clears the error of a launch that the library did not check. Left there, it would be thrown in a
    /// later case.
    pub fn check_launches(&self, function: &str) -> Result<(), Stop> {
        let runtime = if self.vendor == Vendor::Amd { "hip" } else { "cuda" };
        // SAFETY: it takes no arguments.
        let code = unsafe { self.call(&format!("{runtime}GetLastError"), &[], &[]) }.unwrap_or(0) as u32;
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it takes any code, and returns a string that lives for good.
        let text = unsafe { CStr::from_ptr(self.call(&format!("{runtime}GetErrorString"), &[code.into()], &[])? as _) };
        Err(Stop::failed(FailureKind::Crash, format!("{function} left an error behind: {}", text.to_string_lossy())))
    }
}
