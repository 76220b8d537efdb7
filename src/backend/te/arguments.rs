//! A call's arguments, and the handles and arrays that they become for as long as the call lasts.

use std::ffi::CStr;

use te_check_references::Dtype;

use super::errors::require;
use super::library::Library;
use super::tensors::{Data, Operand, dtype_number};
use crate::backend::Stop;

/// `NVTETensorPack::MAX_SIZE`.
const PACK_SIZE: usize = 10;
/// `kNVTEWithGEMMSwizzledScales`.
const SWIZZLED_FLAG: u64 = 7;

#[derive(Clone, Debug)]
pub enum Arg {
    /// Any integer, enum or `bool`. It must fit an `int`.
    Int(i64),
    Float(f32),
    FloatByAddress(f32),
    Text(&'static CStr),
    Dtype(Dtype),
    Tensor(Operand),
    List(Vec<Arg>),
    /// An `NVTETensorPack` that starts with these.
    Pack(Vec<Operand>),
    /// A config object of this kind, with its attributes by number.
    Config(&'static str, Vec<(u32, Arg)>),
    /// The very handle of the argument before.
    Again,
    /// A tensor whose size the function states when it is called with an absent one.
    Workspace,
    Stream,
    /// A parameter that came with release 2.N.
    Since(u32, Box<Arg>),
    /// One that went with release 2.N.
    Before(u32, Box<Arg>),
}

/// The arguments of a call, each converted to an [`Arg`].
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::backend::te::arguments::Arg::from($arg)),*] };
}
pub(super) use args;

macro_rules! conversions {
    ($($from:ty => $convert:expr),* $(,)?) => {
        $(impl From<$from> for Arg {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        })*
    };
}

conversions! {
    bool => |flag: bool| Arg::Int(flag.into()),
    i64 => Arg::Int,
    usize => |size| Arg::Int(size as i64),
    f64 => |real| Arg::Float(real as f32),
    Dtype => Arg::Dtype,
    Operand => Arg::Tensor,
    Data => |data| Arg::Tensor(Operand::from(data)),
    Option<Data> => |data| Arg::Tensor(Operand::from(data)),
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

pub fn since(minor: u32, arg: impl Into<Arg>) -> Arg {
    Arg::Since(minor, Box::new(arg.into()))
}

pub fn before(minor: u32, arg: impl Into<Arg>) -> Arg {
    Arg::Before(minor, Box::new(arg.into()))
}

/// One call, ready to be made.
pub struct Call<'a> {
    library: &'a Library,
    function: &'a str,
    stream: usize,
    words: Vec<u64>,
    floats: Vec<f32>,
    /// What the words point to. The library may write to a pack.
    arrays: Vec<Vec<u64>>,
    /// Each handle, with the function that destroys it.
    owned: Vec<(String, u64)>,
    workspace: Option<u64>,
    /// Among the arrays.
    pack: Option<usize>,
}

impl<'a> Call<'a> {
    pub fn new(library: &'a Library, function: &'a str, stream: usize, args: &[Arg]) -> Result<Self, Stop> {
        library.release.check_known(function)?;
        let (words, floats, arrays, owned) = Default::default();
        let mut call = Self { library, function, stream, words, floats, arrays, owned, workspace: None, pack: None };
        for arg in args {
            let word = call.word(arg)?;
            call.words.extend(word);
        }
        Ok(call)
    }

    /// # Safety
    /// The arguments must be those of the function.
    pub unsafe fn make(&self) -> Result<u64, Stop> {
        // SAFETY: the caller vouches for their order and types, and all that they refer to is alive.
        unsafe { self.library.call(self.function, &self.words, &self.floats) }
    }

    /// What a query asked for: the workspace, and the tensors of the pack.
    pub fn answers(&self) -> Result<(Option<Data>, Vec<Data>), Stop> {
        // SAFETY: this call made these handles, and has not destroyed them.
        let read = |&handle: &u64| Data::from_basic(&unsafe { self.library.data_of(handle) }?);
        let pack = self.pack.map_or(&[][..], |index| {
            let pack = &self.arrays[index];
            &pack[..PACK_SIZE.min(pack[PACK_SIZE] as usize)]
        });
        Ok((self.workspace.as_ref().map(read).transpose()?, pack.iter().map(read).collect::<Result<_, _>>()?))
    }

    /// `None` for a float, and for a parameter that this release lacks.
    fn word(&mut self, arg: &Arg) -> Result<Option<u64>, Stop> {
        Ok(Some(match arg {
            Arg::Int(integer) => {
                require(i32::try_from(*integer).is_ok(), "the C API takes sizes of 32 bits")?;
                *integer as u64
            }
            Arg::Float(float) => {
                self.floats.push(*float);
                return Ok(None);
            }
            Arg::FloatByAddress(float) => self.keep(vec![float.to_bits().into()]),
            Arg::Text(text) => text.as_ptr() as u64,
            Arg::Dtype(dtype) => dtype_number(*dtype, self.library.fp8)?.into(),
            Arg::Tensor(operand) => self.tensor(operand)?,
            Arg::List(items) => {
                let words = items.iter().filter_map(|item| self.word(item).transpose()).collect::<Result<_, _>>()?;
                self.keep(words)
            }
            Arg::Pack(first) => {
                let all = (0..PACK_SIZE).map(|index| self.tensor(first.get(index).unwrap_or(&Operand::default())));
                let words = all.chain([Ok(first.len() as u64)]).collect::<Result<_, _>>()?;
                self.pack = Some(self.arrays.len());
                self.keep(words)
            }
            Arg::Config(kind, attributes) => self.config(kind, attributes)?,
            Arg::Again => return Ok(self.words.last().copied()),
            Arg::Workspace => {
                self.workspace = Some(self.tensor(&Operand::default())?);
                return Ok(self.workspace);
            }
            Arg::Stream => self.stream as u64,
            Arg::Since(minor, inner) | Arg::Before(minor, inner) => {
                let present = self.library.release.is_from(*minor, self.function)? == matches!(arg, Arg::Since(..));
                return if present { self.word(inner) } else { Ok(None) };
            }
        }))
    }

    fn keep(&mut self, mut array: Vec<u64>) -> u64 {
        let address = array.as_mut_ptr() as u64;
        self.arrays.push(array);
        address
    }

    /// A new tensor or config, which lives as long as the call.
    fn create(&mut self, what: &str, mode: u32) -> Result<u64, Stop> {
        // SAFETY: a tensor is made from a scaling mode, and a config from nothing.
        let handle = unsafe { self.library.call(&format!("nvte_create_{what}"), &[mode.into()], &[]) }?;
        self.owned.push((format!("nvte_destroy_{what}"), handle));
        Ok(handle)
    }

    fn tensor(&mut self, operand: &Operand) -> Result<u64, Stop> {
        let (library, has_fp4) = (self.library, operand.parts.iter().any(|(_, data)| data.dtype == Dtype::E2m1));
        require(!has_fp4 || library.release.is_from(8, self.function)?, "NVFP4 came with release 2.8")?;
        let handle = self.create("tensor", operand.mode)?;
        for (part, data) in &operand.parts {
            let basic = data.to_basic(library.fp8)?;
            let words = [&raw const handle as u64, *part as u64, &raw const basic as u64];
            // SAFETY: it takes the addresses of a handle and of a description, and copies the description.
            unsafe { library.call("nvte_set_tensor_param", &words, &[]) }?;
        }
        // Before there was a flag, each function had one layout that it assumed.
        if operand.swizzled && library.has("nvte_set_tensor_param_v2") {
            let words = [handle, SWIZZLED_FLAG, self.keep(vec![1]), 1];
            // SAFETY: it takes a handle, and the address and size of the value.
            unsafe { library.call("nvte_set_tensor_param_v2", &words, &[]) }?;
        }
        Ok(handle)
    }

    fn config(&mut self, kind: &str, attributes: &[(u32, Arg)]) -> Result<u64, Stop> {
        let handle = self.create(&format!("{kind}_config"), 0)?;
        for (attribute, value) in attributes {
            let (word, bytes) = match value {
                Arg::Float(float) => (float.to_bits().into(), 4),
                Arg::Tensor(operand) => (self.tensor(operand)?, 8),
                flag => (self.word(flag)?.unwrap_or(0), 1),
            };
            let words = [handle, u64::from(*attribute), self.keep(vec![word]), bytes];
            // SAFETY: it takes a handle, and the address and size of the value.
            unsafe { self.library.call(&format!("nvte_set_{kind}_config_attribute"), &words, &[]) }?;
        }
        Ok(handle)
    }
}

impl Drop for Call<'_> {
    /// Tensors come from a pool of a fixed size.
    fn drop(&mut self) {
        for (destroy, handle) in &self.owned {
            // SAFETY: it takes a live handle. It throws only for one that is not.
            _ = unsafe { self.library.call(destroy, &[*handle], &[]) };
        }
    }
}
