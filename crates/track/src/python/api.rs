//! The few calls of CPython that leakgate needs, looked up at run time.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crate::os;

pub type Raw = *mut c_void;

macro_rules! api {
    ($($function:ident($($parameter:ty),*) $(-> $result:ty)?;)* @ $($object:ident)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $function: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            $(pub $object: usize,)*
        }

        /// Gives the first name that `find` lacks, if any.
        ///
        /// # Safety
        /// `find` gives the addresses of CPython's symbols, in a file that is never closed.
        pub unsafe fn bind(find: impl Fn(&CStr) -> Option<usize>) -> Result<(), &'static str> {
            let find = |name: &'static str| {
                let found = CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(&find);
                found.ok_or(name.trim_end_matches('\0'))
            };
            let found = Api {
                // SAFETY: each release from 3.10 gives each of these names this type.
                $($function: unsafe { mem::transmute_copy(&find(concat!(stringify!($function), "\0"))?) },)*
                $($object: find(concat!(stringify!($object), "\0"))?,)*
            };
            API.get_or_init(|| found);
            Ok(())
        }
    };
}

api! {
    Py_DecodeLocale(*const c_char, *mut usize) -> Raw;
    Py_SetProgramName(Raw);
    Py_InitializeEx(c_int);
    PyEval_SaveThread() -> Raw;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int);
    PyOS_BeforeFork();
    PyOS_AfterFork_Parent();
    PyOS_AfterFork_Child();
    PyMem_GetAllocator(c_int, Raw);
    PyMem_SetAllocator(c_int, Raw);
    Py_IncRef(Raw);
    Py_DecRef(Raw);
    PyErr_Fetch(*mut Raw, *mut Raw, *mut Raw);
    PyErr_NormalizeException(*mut Raw, *mut Raw, *mut Raw);
    PyImport_AddModule(*const c_char) -> Raw;
    PyImport_ImportModule(*const c_char) -> Raw;
    PyObject_GetAttr(Raw, Raw) -> Raw;
    PyObject_CallObject(Raw, Raw) -> Raw;
    PyObject_Str(Raw) -> Raw;
    PyObject_GetIter(Raw) -> Raw;
    PyIter_Next(Raw) -> Raw;
    PyTuple_New(isize) -> Raw;
    PyTuple_SetItem(Raw, isize, Raw) -> c_int;
    PyList_New(isize) -> Raw;
    PyList_Append(Raw, Raw) -> c_int;
    PyDict_New() -> Raw;
    PyDict_SetItem(Raw, Raw, Raw) -> c_int;
    PyDict_Items(Raw) -> Raw;
    PyBool_FromLong(std::ffi::c_long) -> Raw;
    PyLong_FromLongLong(i64) -> Raw;
    PyLong_AsLongLong(Raw) -> i64;
    PyFloat_FromDouble(f64) -> Raw;
    PyFloat_AsDouble(Raw) -> f64;
    PyUnicode_FromStringAndSize(*const u8, isize) -> Raw;
    PyUnicode_AsUTF8AndSize(Raw, *mut isize) -> *const u8;
    PyCapsule_New(Raw, *const c_char, Option<unsafe extern "C" fn(Raw)>) -> Raw;
    PyCapsule_IsValid(Raw, *const c_char) -> c_int;
    PyCapsule_GetPointer(Raw, *const c_char) -> Raw;
    Py_IsInitialized() -> c_int;
    Py_AddPendingCall(extern "C" fn(Raw) -> c_int, Raw) -> c_int;
    Py_CompileString(*const c_char, *const c_char, c_int) -> Raw;
    PyEval_EvalCode(Raw, Raw, Raw) -> Raw;
    PyErr_SetObject(Raw, Raw);
    PyCFunction_NewEx(*const Definition, Raw, Raw) -> Raw;
    PyType_GetFlags(usize) -> c_ulong;
    PyType_GetSlot(usize, c_int) -> Raw;
    PyType_IsSubtype(usize, usize) -> c_int;
    PyDict_Next(Raw, *mut isize, *mut Raw, *mut Raw) -> c_int;
    // Nothing calls it. It keeps out the releases before 3.10.
    Py_IsNone(Raw) -> c_int;
    PyEval_RestoreThread(Raw);
    @ PyExc_Exception PyModule_Type PyUnicode_Type PyBytes_Type _Py_NoneStruct PyList_Type PyDict_Type PyFloat_Type PyLong_Type PyBool_Type
}

/// A dict of Python functions, from Rust functions that take `(&Gil, &[Object])`.
#[macro_export]
macro_rules! python_functions {
    ($gil:expr; $($name:ident)*) => {{
        use $crate::python::api::{Gil, Raw};
        $gil.dict([$({
            extern "C" fn entry(_: Raw, arguments: Raw) -> Raw {
                // SAFETY: Python has given the tuple.
                unsafe { Gil::enter(arguments, $name) }
            }
            (stringify!($name), $gil.function(c"leakgate", entry))
        }),*])
    }};
}

/// `PyMethodDef`, of a function that takes a tuple.
#[repr(C)]
pub struct Definition(*const c_char, extern "C" fn(Raw, Raw) -> Raw, c_int, *const c_char);

static API: OnceLock<Api> = OnceLock::new();

pub fn api() -> &'static Api {
    API.get().expect("the interpreter has been started")
}

/// `None` if the process has no CPython 3.10 or later in its global scope.
pub fn bind_to_process() -> Option<()> {
    // SAFETY: these names are CPython's, which stays loaded.
    API.get().map(drop).or_else(|| unsafe { bind(os::global_address) }.ok())
}

/// While it lives, this thread holds the interpreter's lock.
pub struct Gil(c_int, std::marker::PhantomData<Raw>);

/// A reference of our own. Each method takes the lock as proof, and dropping takes it afresh.
pub struct Object(NonNull<c_void>);

// SAFETY: it is used only under the lock.
unsafe impl Send for Object {}
// SAFETY: the same.
unsafe impl Sync for Object {}

pub enum ObjectKind {
    None,
    Number,
    List,
    Dict,
    Other,
}

/// `PyGILState_UNLOCKED`.
const WAS_UNLOCKED: c_int = 1;

impl Gil {
    pub fn take() -> Self {
        // SAFETY: the interpreter has been started.
        Self(unsafe { (api().PyGILState_Ensure)() }, std::marker::PhantomData)
    }

    /// Gives this thread a state in the interpreter for good, in place of a new one for each call.
    pub fn stay() {
        let gil = std::mem::ManuallyDrop::new(Self::take());
        assert_eq!(gil.0, WAS_UNLOCKED, "another `Gil` is alive on this thread");
        // SAFETY: this thread holds the lock, and no other `Gil` relies on that.
        unsafe { (api().PyEval_SaveThread)() };
    }

    /// The result of `call`, or the exception that it has set.
    ///
    /// # Safety
    /// `call` is sound under the lock, and gives a new reference or null.
    pub unsafe fn owning(&self, call: impl FnOnce(&Api) -> Raw) -> Result<Object, Object> {
        NonNull::new(call(api())).map(Object).ok_or_else(|| self.exception().unwrap_or(self.none()))
    }

    fn exception(&self) -> Option<Object> {
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        // SAFETY: these give three new references, of which any may be null.
        unsafe {
            (api().PyErr_Fetch)(&mut kind, &mut value, &mut traceback);
            (api().PyErr_NormalizeException)(&mut kind, &mut value, &mut traceback);
            (api().Py_DecRef)(kind);
            (api().Py_DecRef)(traceback);
        }
        NonNull::new(value).map(Object)
    }

    /// Lets other threads run during `work`.
    pub fn released(&self, work: impl FnOnce()) {
        // SAFETY: this thread holds the lock, and takes it back with the same state.
        unsafe {
            let state = (api().PyEval_SaveThread)();
            work();
            (api().PyEval_RestoreThread)(state);
        }
    }

    pub fn none(&self) -> Object {
        ManuallyDrop::new(made(api()._Py_NoneStruct as Raw)).share(self)
    }

    pub fn flag(&self, flag: bool) -> Object {
        // SAFETY: the lock is held.
        made(unsafe { (api().PyBool_FromLong)(flag.into()) })
    }

    pub fn int(&self, number: i64) -> Object {
        // SAFETY: the lock is held.
        made(unsafe { (api().PyLong_FromLongLong)(number) })
    }

    pub fn float(&self, number: f64) -> Object {
        // SAFETY: the lock is held.
        made(unsafe { (api().PyFloat_FromDouble)(number) })
    }

    pub fn text(&self, text: &str) -> Object {
        // SAFETY: the lock is held, and these bytes are UTF-8.
        made(unsafe { (api().PyUnicode_FromStringAndSize)(text.as_ptr(), text.len() as isize) })
    }

    pub fn list(&self, items: impl IntoIterator<Item = Object>) -> Object {
        // SAFETY: the lock is held, and the list takes references of its own.
        unsafe {
            let list = made((api().PyList_New)(0));
            items.into_iter().for_each(|item| _ = (api().PyList_Append)(list.raw(), item.raw()));
            list
        }
    }

    pub fn dict<'a>(&self, entries: impl IntoIterator<Item = (&'a str, Object)>) -> Object {
        self.mapping(entries.into_iter().map(|(key, value)| (self.text(key), value)))
    }

    pub fn mapping(&self, entries: impl IntoIterator<Item = (Object, Object)>) -> Object {
        // SAFETY: the lock is held, and the dict takes references of its own.
        unsafe {
            let dict = made((api().PyDict_New)());
            for (key, value) in entries {
                (api().PyDict_SetItem)(dict.raw(), key.raw(), value.raw());
            }
            dict
        }
    }

    /// The function gets null and the tuple of its arguments, and gives a new reference or null.
    pub fn function(&self, name: &'static CStr, body: extern "C" fn(Raw, Raw) -> Raw) -> Object {
        const VARARGS: c_int = 1;
        let definition = Box::leak(Box::new(Definition(name.as_ptr(), body, VARARGS, ptr::null())));
        // SAFETY: the lock is held, and the definition stays.
        made(unsafe { (api().PyCFunction_NewEx)(definition, ptr::null_mut(), ptr::null_mut()) })
    }

    /// # Safety
    /// `raw` is a live object.
    pub unsafe fn borrowed(&self, raw: Raw) -> Object {
        ManuallyDrop::new(made(raw)).share(self)
    }

    /// `class` is the name of a built-in exception.
    pub fn error(&self, class: &str, message: impl ToString) -> Object {
        let class = self.import(c"builtins").and_then(|module| module.get(self, class));
        let (Ok(error) | Err(error)) =
            class.and_then(|it| it.call(self, [self.text(&message.to_string())]));
        error
    }

    /// For the body of a [`Self::function`]: gives `work` the arguments, and returns or raises its result.
    ///
    /// # Safety
    /// `arguments` is the tuple that Python has given.
    pub unsafe fn enter(
        arguments: Raw,
        work: impl FnOnce(&Gil, &[Object]) -> Result<Object, Object>,
    ) -> Raw {
        let gil = Self::take();
        // SAFETY: the caller's promise.
        let arguments = unsafe { gil.borrowed(arguments) }.items(&gil);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&gil, &arguments)));
        let failed =
            |_| Err(gil.error("SystemError", "leakgate itself failed, which is a bug in leakgate"));
        outcome.unwrap_or_else(failed).map(Object::into_raw).unwrap_or_else(|error| {
            gil.raise(&error);
            ptr::null_mut()
        })
    }

    /// Makes `error` the exception that is being raised.
    pub fn raise(&self, error: &Object) {
        // SAFETY: the lock is held, and an object keeps its type alive.
        unsafe { (api().PyErr_SetObject)(error.type_address() as Raw, error.raw()) }
    }

    pub fn import(&self, module: &CStr) -> Result<Object, Object> {
        // SAFETY: it takes a C string.
        unsafe { self.owning(|api| (api.PyImport_ImportModule)(module.as_ptr())) }
    }
}

impl Drop for Gil {
    fn drop(&mut self) {
        // SAFETY: this is the state that `take` got, on the same thread.
        unsafe { (api().PyGILState_Release)(self.0) }
    }
}

/// For the calls that fail only when no memory is left, which ends the process as it does in Rust.
fn made(raw: Raw) -> Object {
    Object(NonNull::new(raw).unwrap_or_else(|| std::process::abort()))
}

impl Object {
    pub fn raw(&self) -> Raw {
        self.0.as_ptr()
    }

    /// Gives the reference up to the caller.
    pub fn into_raw(self) -> Raw {
        ManuallyDrop::new(self).raw()
    }

    pub fn address(&self) -> usize {
        self.raw() as usize
    }

    pub fn type_address(&self) -> usize {
        // SAFETY: every object has its type in its second word.
        unsafe { *self.raw().cast::<usize>().add(1) }
    }

    pub fn share(&self, _: &Gil) -> Self {
        // SAFETY: the lock is held, and the object is alive.
        unsafe { (api().Py_IncRef)(self.raw()) };
        Self(self.0)
    }

    pub fn get(&self, gil: &Gil, name: &str) -> Result<Self, Self> {
        // SAFETY: both objects are alive.
        unsafe { gil.owning(|api| (api.PyObject_GetAttr)(self.raw(), gil.text(name).raw())) }
    }

    pub fn call<I>(&self, gil: &Gil, arguments: I) -> Result<Self, Self>
    where
        I: IntoIterator<Item = Self, IntoIter: ExactSizeIterator>,
    {
        let arguments = arguments.into_iter();
        // SAFETY: each place of the new tuple is given one reference.
        unsafe {
            let tuple = made((api().PyTuple_New)(arguments.len() as isize));
            for (place, argument) in (0..).zip(arguments) {
                (api().PyTuple_SetItem)(tuple.raw(), place, ManuallyDrop::new(argument).raw());
            }
            gil.owning(|api| (api.PyObject_CallObject)(self.raw(), tuple.raw()))
        }
    }

    pub fn kind(&self, _: &Gil) -> ObjectKind {
        let (api, kind) = (api(), self.type_address());
        match kind {
            _ if self.raw() as usize == api._Py_NoneStruct => ObjectKind::None,
            _ if [api.PyFloat_Type, api.PyLong_Type, api.PyBool_Type].contains(&kind) => {
                ObjectKind::Number
            }
            _ if kind == api.PyList_Type => ObjectKind::List,
            _ if kind == api.PyDict_Type => ObjectKind::Dict,
            _ => ObjectKind::Other,
        }
    }

    /// NaN for anything but a number.
    pub fn number(&self, gil: &Gil) -> f64 {
        // SAFETY: the lock is held, and the object is alive.
        let number = unsafe { (api().PyFloat_AsDouble)(self.raw()) };
        if number == -1.0 && gil.exception().is_some() { f64::NAN } else { number }
    }

    pub fn integer(&self, gil: &Gil) -> Result<i64, Self> {
        // SAFETY: the lock is held, and the object is alive.
        let number = unsafe { (api().PyLong_AsLongLong)(self.raw()) };
        gil.exception().map_or(Ok(number), Err)
    }

    /// The pairs of a dict, or the items of any other iterable.
    pub fn items(&self, gil: &Gil) -> Vec<Self> {
        // SAFETY: each call takes a live object, and gives a new reference or null.
        unsafe {
            let whole = match self.kind(gil) {
                ObjectKind::Dict => made((api().PyDict_Items)(self.raw())),
                _ => self.share(gil),
            };
            let Ok(iterator) = gil.owning(|api| (api.PyObject_GetIter)(whole.raw())) else {
                return Vec::new();
            };
            let next = || NonNull::new((api().PyIter_Next)(iterator.raw())).map(Self);
            std::iter::from_fn(next).collect()
        }
    }

    /// What `str` gives.
    pub fn to_text(&self, gil: &Gil) -> String {
        // SAFETY: the bytes belong to the string, which outlives their copying.
        unsafe {
            let mut length = 0;
            let Ok(text) = gil.owning(|api| (api.PyObject_Str)(self.raw())) else {
                return String::new();
            };
            let bytes = (api().PyUnicode_AsUTF8AndSize)(text.raw(), &mut length);
            if bytes.is_null() {
                return gil.exception().map_or(String::new(), |error| error.to_text(gil));
            }
            String::from_utf8_lossy(std::slice::from_raw_parts(bytes, length as usize)).into()
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let _gil = Gil::take();
        // SAFETY: the lock is held, and this reference is ours.
        unsafe { (api().Py_DecRef)(self.raw()) }
    }
}
