//! Matches arguments to a function's declared parameters by name, checks them by type, and makes the call.

use super::api::Type;
use super::arguments::{Arg, Args, args, named};
use super::library::Library;
use super::tensors::{Basic, Data, Operand, Part, dtype_name};
use crate::backend::Stop;

/// `NVTETensorPack::MAX_SIZE`.
const PACK_SIZE: usize = 10;
/// The size of `NVTEShape`.
const SHAPE_WORDS: usize = 16;
const X86_WORD_REGISTERS: usize = 6;
const TENSOR: &str = "NVTETensor";
pub const SWIZZLED_FLAG: &str = "kNVTEWithGEMMSwizzledScales";

/// A value as the calling convention passes it.
#[derive(Clone, Copy)]
enum Passed {
    Word(u64),
    /// The bits of a `double`, or those of a `float` in the low half.
    Real(u64),
}

/// One call, with the handles and arrays that its arguments become for as long as it lasts.
pub struct Call<'a> {
    library: &'a Library,
    function: String,
    passed: Vec<Passed>,
    /// What the words point to. The library may write to a pack.
    arrays: Vec<Vec<u64>>,
    /// Each handle, with its kind, such as `tensor`.
    owned: Vec<(String, Arg)>,
    workspace: Option<u64>,
    /// Among the arrays.
    pack: Option<usize>,
}

impl<'a> Call<'a> {
    pub fn new(library: &'a Library, function: &str, stream: usize, args: &Args) -> Result<Self, Stop> {
        let parameters = &library.api().function(function)?.parameters;
        let refuse = |why: String| Stop::Unsupported(format!("{function} of this build {why}"));
        let find = |name: &str| args.iter().find(|(names, _)| names.contains(&name)).map(|(_, arg)| arg);
        if let Some((name, of)) = parameters.iter().find(|(name, of)| !of.is_stream() && find(name).is_none()) {
            return Err(refuse(format!("takes `{of} {name}`, which te-check cannot supply")));
        }
        let position = |names: &[&str]| parameters.iter().position(|(name, _)| names.contains(&name.as_str()));
        let is_lost = |(names, arg): &&(&[&str], Arg)| !matches!(arg, Arg::Usual(_)) && position(names).is_none();
        if let Some((names, _)) = args.iter().find(is_lost) {
            return Err(refuse(format!("has no parameter `{}`, which this case needs", names[0])));
        }

        let (passed, arrays, owned, function) = (Vec::new(), Vec::new(), Vec::new(), function.to_owned());
        let mut call = Self { library, function, passed, arrays, owned, workspace: None, pack: None };
        for (name, of) in parameters {
            let passed = find(name).map_or(Ok(Some(Passed::Word(stream as u64))), |arg| call.pass(arg, of))?;
            let unfit = || refuse(format!("takes `{of} {name}`, which cannot hold what te-check has for it"));
            call.passed.push(passed.ok_or_else(unfit)?);
        }
        for (names, arg) in args {
            if let (Arg::SameAs(other), Some(own)) = (arg, position(names)) {
                call.passed[own] = position(&[other]).map_or(Passed::Word(0), |other| call.passed[other]);
            }
        }
        Ok(call)
    }

    /// Returns the whole register that holds the result, if there is one.
    ///
    /// # Safety
    /// Each tensor must be memory of the size that its shape says, and each [`Arg::Raw`] what its parameter is for.
    pub unsafe fn make(&self) -> Result<u64, Stop> {
        let (mut words, mut reals) = (Vec::new(), Vec::new());
        for passed in &self.passed {
            match *passed {
                Passed::Word(word) => words.push(word),
                Passed::Real(bits) => reals.push(bits),
            }
        }
        // SAFETY: they follow the function's declaration, and the caller vouches for what they refer to.
        unsafe { self.library.call(&self.function, &words, &reals) }
    }

    /// What a query asked for: the workspace, and the tensors of the pack.
    pub fn answers(&self) -> Result<(Option<Data>, Vec<Data>), Stop> {
        let read = |&handle: &u64| Data::from_basic(&self.data_of(handle)?, self.library.api());
        let pack = self.pack.map_or(&[][..], |index| {
            let pack = &self.arrays[index];
            &pack[..PACK_SIZE.min(pack[PACK_SIZE] as usize)]
        });
        Ok((self.workspace.as_ref().map(read).transpose()?, pack.iter().map(read).collect::<Result<_, _>>()?))
    }

    /// `None` if the argument does not fit a parameter of this type.
    fn pass(&mut self, arg: &Arg, of: &Type) -> Result<Option<Passed>, Stop> {
        Ok(Some(Passed::Word(match arg {
            Arg::Usual(inner) => return self.pass(inner, of),
            Arg::Flag(flag) if of.is("bool", 0) || of.range().is_some() => (*flag).into(),
            Arg::Int(integer) if of.range().is_some_and(|range| range.contains(integer)) => *integer as u64,
            Arg::Real(real) if of.is("float", 0) => return Ok(Some(Passed::Real((*real as f32).to_bits().into()))),
            Arg::Real(real) if of.is("double", 0) => return Ok(Some(Passed::Real(real.to_bits()))),
            Arg::Real(real) if of.is("float", 1) => self.keep(vec![(*real as f32).to_bits().into()]),
            Arg::Text(text) if of.is("char", 1) => text.as_ptr() as u64,
            Arg::Named(name) => match self.library.api().enumerator(name)? {
                (own, value) if of.is(own, 0) => value as u64,
                _ => return Ok(None),
            },
            Arg::Dtype(dtype) => return self.pass(&named(dtype_name(*dtype, self.library.fp8)?), of),
            Arg::Tensor(operand) if of.is(TENSOR, 0) => self.tensor(operand)?,
            Arg::SameAs(_) if of.is(TENSOR, 0) => 0,
            Arg::Workspace if of.is(TENSOR, 0) => {
                let handle = self.tensor(&Operand::default())?;
                *self.workspace.insert(handle)
            }
            Arg::List(items) if of.name == TENSOR && of.pointers > 0 => {
                let (of_item, mut words) = (Type { pointers: of.pointers - 1, ..of.clone() }, Vec::new());
                for item in items {
                    let Some(Passed::Word(word)) = self.pass(item, &of_item)? else { return Ok(None) };
                    words.push(word);
                }
                self.keep(words)
            }
            Arg::Ints(all) if of.is("int", 1) && all.iter().all(|&it| i32::try_from(it).is_ok()) => {
                self.keep(all.chunks(2).map(|pair| pair.iter().rfold(0, |word, &it| word << 32 | it as u64)).collect())
            }
            Arg::Grouped(operand, count, shape) if of.is("NVTEGroupedTensor", 0) => {
                self.grouped(operand, *count, *shape)?
            }
            Arg::SameAs(_) if of.is("NVTEGroupedTensor", 0) => 0,
            Arg::Shape([rows, cols]) if of.is("NVTEShape", 0) => {
                let mut fields = vec![0; SHAPE_WORDS];
                (fields[0], fields[1], fields[SHAPE_WORDS - 1]) = (*rows as u64, *cols as u64, 2);
                // A struct of this size goes by reference on aarch64. On x86-64 it goes on the stack, where the words after
                // those for the registers go.
                if cfg!(target_arch = "aarch64") {
                    self.keep(fields)
                } else {
                    self.passed.resize(X86_WORD_REGISTERS, Passed::Word(0));
                    self.passed.extend(fields[..SHAPE_WORDS - 1].iter().copied().map(Passed::Word));
                    fields[SHAPE_WORDS - 1]
                }
            }
            Arg::Pack(first) if of.is("NVTETensorPack", 1) => {
                let all = (0..PACK_SIZE).map(|index| self.tensor(first.get(index).unwrap_or(&Operand::default())));
                let words = all.chain([Ok(first.len() as u64)]).collect::<Result<_, _>>()?;
                self.pack = Some(self.arrays.len());
                self.keep(words)
            }
            Arg::Config(kind, attributes) => {
                let config = self.config(kind, attributes)?;
                return self.pass(&config, of);
            }
            Arg::Raw(own, word) if *own == of.to_string() => *word,
            _ => return Ok(None),
        })))
    }

    fn keep(&mut self, mut array: Vec<u64>) -> u64 {
        let address = array.as_mut_ptr() as u64;
        self.arrays.push(array);
        address
    }

    /// Calls one of the functions that only manage handles.
    ///
    /// # Safety
    /// As for [`Self::make`].
    unsafe fn manage(&self, function: &str, args: Args) -> Result<u64, Stop> {
        // SAFETY: the caller vouches for the arguments.
        unsafe { Call::new(self.library, function, 0, &args)?.make() }
    }

    /// A new tensor or config, which lives as long as the call. It is returned as a number, and as an argument.
    fn create(&mut self, kind: &str, args: Args) -> Result<(u64, Arg), Stop> {
        let function = format!("nvte_create_{kind}");
        // SAFETY: a tensor is made from a scaling mode and sizes, and a config from nothing.
        let handle = unsafe { self.manage(&function, args) }?;
        let typed = Arg::Raw(self.library.api().function(&function)?.returns.to_string(), handle);
        self.owned.push((kind.to_owned(), typed.clone()));
        Ok((handle, typed))
    }

    fn tensor(&mut self, operand: &Operand) -> Result<u64, Stop> {
        let (api, setter) = (self.library.api(), "nvte_set_tensor_param_v2");
        let (handle, tensor) = self.create("tensor", args![scaling_mode = named(operand.mode)])?;
        for (part, data) in &operand.parts {
            let (basic, part) = (data.to_basic(api, self.library.fp8)?, named(part.enumerator()));
            let (function, args) = if self.library.has(setter) {
                (setter, [args![tensor = tensor.clone(), param = part], buffer(&basic)].concat())
            } else {
                let (tensor, basic) = (address(TENSOR, &handle), address("NVTEBasicTensor", &basic));
                ("nvte_set_tensor_param", args![tensor = tensor, param_name = part, param = basic])
            };
            // SAFETY: the handle is alive, and the function copies the description.
            unsafe { self.manage(function, args) }?;
        }
        // Before there was a flag, each function had one layout that it assumed.
        let swizzled = (operand.swizzled && api.has_enumerator(SWIZZLED_FLAG)).then_some(SWIZZLED_FLAG);
        for flag in swizzled.into_iter().chain(operand.by_row.then_some("kNVTERowScaledNVFP4")) {
            let args = [args![tensor = tensor.clone(), param = named(flag)], buffer(&true)].concat();
            // SAFETY: the handle is alive, and the function copies the flag.
            unsafe { self.manage(setter, args) }?;
        }
        Ok(handle)
    }

    fn grouped(&mut self, operand: &Operand, count: usize, shape: [usize; 2]) -> Result<u64, Stop> {
        let described =
            args![scaling_mode = named(operand.mode), num_tensors = count, logical_shape = Arg::Shape(shape)];
        let (handle, tensor) = self.create("grouped_tensor", described)?;
        let set = |part: &str, value: Args| {
            let param = named(part.replacen("kNVTE", "kNVTEGrouped", 1));
            // SAFETY: the handle is alive, and the function copies the value.
            unsafe {
                self.manage(
                    "nvte_set_grouped_tensor_param",
                    [args![tensor = tensor.clone(), param = param], value].concat(),
                )
            }
        };
        for (part, data) in &operand.parts {
            set(part.enumerator(), buffer(&data.to_basic(self.library.api(), self.library.fp8)?))?;
        }
        operand.swizzled.then(|| set(SWIZZLED_FLAG, buffer(&true))).transpose()?;
        Ok(handle)
    }

    /// The row-wise data of one of this call's tensors, which is how a query answers.
    fn data_of(&self, handle: u64) -> Result<Basic, Stop> {
        let (getter, part) = ("nvte_get_tensor_param_v2", Part::Data.enumerator());
        if !self.library.has(getter) {
            // SAFETY: this call made the handle, and has not destroyed it.
            return unsafe { self.library.part_by_value(handle, self.library.api().enumerator(part)?.1) };
        }
        let (mut basic, mut written) = (Basic::default(), 0_usize);
        let args = args![
            tensor = Arg::Raw(TENSOR.to_owned(), handle),
            param = named(part),
            buf = address("void", &raw mut basic),
            size_in_bytes = size_of::<Basic>(),
            size_written = address("size_t", &raw mut written),
        ];
        // SAFETY: the handle is alive, and the buffer has the size that is stated.
        unsafe { self.manage(getter, args) }.map(|_| basic)
    }

    fn config(&mut self, kind: &str, attributes: &[(&str, Arg)]) -> Result<Arg, Stop> {
        let (_, config) = self.create(&format!("{kind}_config"), Args::new())?;
        for (attribute, value) in attributes {
            let (word, bytes) = match value {
                Arg::Real(real) => ((*real as f32).to_bits().into(), size_of::<f32>()),
                Arg::Tensor(operand) => (self.tensor(operand)?, size_of::<u64>()),
                flag => (matches!(flag, Arg::Flag(true)).into(), size_of::<bool>()),
            };
            let buf = address("void", &word);
            let args = args![config = config.clone(), attr = named(*attribute), buf = buf, size_in_bytes = bytes];
            // SAFETY: the config is alive, and the value is in the first bytes of the word.
            unsafe { self.manage(&format!("nvte_set_{kind}_config_attribute"), args) }?;
        }
        Ok(config)
    }
}

fn address<T>(pointee: &str, value: *const T) -> Arg {
    Arg::Raw(format!("{pointee}*"), value as u64)
}

fn buffer<T>(value: &T) -> Args {
    args![buf = address("void", value), size_in_bytes = size_of::<T>()]
}

impl Drop for Call<'_> {
    /// Tensors come from a pool of a fixed size.
    fn drop(&mut self) {
        for (kind, handle) in &self.owned {
            // SAFETY: the handle is alive. The function throws only for one that is not.
            _ = unsafe { self.manage(&format!("nvte_destroy_{kind}"), args![tensor | config = handle.clone()]) };
        }
    }
}
