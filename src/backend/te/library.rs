//! The loaded library: its functions by name, called inside a C++ frame that catches what they throw.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;

use itertools::Itertools;
use te_check_references::Fp8Flavour;
use te_check_reports::FailureKind;

use super::api::Api;
use super::errors::{self, require};
use super::installation::{Installation, Loaded};
use super::release::Release;
use super::tensors::Basic;
use crate::arch::Vendor;
use crate::backend::Stop;

/// As in `guard.cpp`.
#[repr(C)]
struct Frame {
    words: [u64; 64],
    floats: [u64; 8],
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
    exports: BTreeSet<String>,
    /// The functions of its dependencies that no installed library has.
    pub stubbed: Vec<String>,
    pub vendor: Vendor,
    pub release: Release,
    pub gpu: usize,
    /// What its two FP8 dtypes mean on this GPU.
    pub fp8: Fp8Flavour,
    /// Whether its router keeps scores in f32, once a plan has found out.
    pub has_wide_scores: OnceCell<bool>,
}

impl Library {
    /// The GPU must be this thread's current one.
    pub fn new(installation: Installation, Loaded { handle, stubbed }: Loaded, release: Release, gpu: usize) -> Self {
        let Installation { path, vendor, exports, .. } = installation;
        let (path, fp8, has_wide_scores) = (path.display().to_string(), Fp8Flavour::Ocp, OnceCell::new());
        let mut library = Self { handle, path, exports, stubbed, vendor, release, gpu, fp8, has_wide_scores };
        // SAFETY: it takes no arguments. ROCm builds from before there was a choice lack it.
        let fnuz = unsafe { library.call("nvte_uses_fp8_fnuz", &[], &[]) }.map(|flag| flag as u8 != 0);
        if fnuz.unwrap_or(library.vendor == Vendor::Amd) {
            library.fp8 = Fp8Flavour::Fnuz;
        }
        library
    }

    pub fn api(&self) -> &Api {
        &self.release.api
    }

    pub fn versions(&self) -> BTreeMap<String, String> {
        let own = [("transformer_engine", self.release.label.clone()), ("te_lib", self.path.clone())];
        let others = [("cublas", "cublasLtGetVersion"), ("cudnn", "cudnnGetVersion")].map(|(name, function)| {
            // SAFETY: both take no arguments.
            let number = unsafe { self.call(function, &[], &[]) }.ok()?;
            Some((name, format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)))
        });
        let headers = self.release.headers.as_ref().map(|folder| ("te_headers", folder.display().to_string()));
        own.into_iter()
            .chain(headers)
            .chain(others.into_iter().flatten())
            .map(|(name, version)| (name.to_owned(), version))
            .collect()
    }

    /// A function of the library, or of one that it needs.
    fn address(&self, function: &str) -> Result<*mut c_void, Stop> {
        // A few have C++ linkage. Their symbols begin with the name and its length.
        let prefix = format!("_Z{}{function}", function.len());
        let mangled = self.exports.range(prefix.clone()..).take_while(|symbol| symbol.starts_with(&prefix));
        let symbol = mangled.exactly_one().map_or(function, String::as_str);
        // SAFETY: only the address is taken.
        let found = unsafe { self.handle.get::<*mut c_void>(symbol) }.map(|symbol| symbol.into_raw());
        found.map_err(|_| Stop::Unsupported(format!("this build has no {function}")))
    }

    /// Whether it is both declared and defined.
    pub fn has(&self, function: &str) -> bool {
        self.api().has(function) && self.address(function).is_ok()
    }

    /// Returns the whole register that holds the result, if there is one.
    ///
    /// # Safety
    /// `words` must be the function's integer and pointer parameters in order, and `floats` the bits of the others.
    pub unsafe fn call(&self, function: &str, words: &[u64], floats: &[u64]) -> Result<u64, Stop> {
        let mut frame = Frame { words: [0; _], floats: [0; _] };
        if words.len() > frame.words.len() || floats.len() > frame.floats.len() {
            return Err(Stop::Unsupported(format!("{function} has more parameters than te-check can pass")));
        }
        frame.words[..words.len()].copy_from_slice(words);
        frame.floats[..floats.len()].copy_from_slice(floats);
        let (address, mut result, mut message) = (self.address(function)?, 0, [0u8; 2048]);
        // SAFETY: the caller vouches for the arguments, and the message has the room that is stated.
        if unsafe { te_check_guarded_call(address, &frame, &mut result, message.as_mut_ptr().cast(), message.len()) } {
            return Ok(result);
        }
        Err(errors::thrown(function, &CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy()))
    }

    /// One part of a tensor, from the only function that returns a struct.
    ///
    /// # Safety
    /// `tensor` must be a live handle. Only a bad one makes the library throw here.
    pub unsafe fn part_by_value(&self, tensor: u64, part: i64) -> Result<Basic, Stop> {
        let (function, types) = ("nvte_get_tensor_param", ["NVTEBasicTensor", "NVTETensor", "NVTETensorParam"]);
        let (address, declared) = (self.address(function)?, self.api().function(function)?);
        let own = [&declared.returns].into_iter().chain(declared.parameters.iter().map(|(_, of)| of));
        require(own.map(ToString::to_string).eq(types), "nvte_get_tensor_param of this build has other parameters")?;
        // SAFETY: this is its signature, as was just checked.
        Ok(unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn(u64, i32) -> Basic>(address)(tensor, part as i32)
        })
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
