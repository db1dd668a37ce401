//! The Open MPI that loaded us. Its symbols are found at run time, so none is needed to build.

pub mod list;
pub mod modex;
pub mod parameters;
pub mod requests;

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::transmute_copy;
use std::sync::OnceLock;

use crate::abi::*;

/// The series of Open MPI whose internal interface we know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    V4_1,
    V5_0,
}

/// An open handle on Open MPI's `libmpi`, through which its own libraries' symbols are found too.
#[derive(Clone, Copy)]
pub struct Library(Ptr);

impl Library {
    /// Python loads MPI with `RTLD_LOCAL` and vendors rename the file, so this asks each loaded object.
    pub fn find() -> Option<Self> {
        unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, names: Ptr) -> c_int {
            // SAFETY: the loader passes an object with a name, and the list given below.
            unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
            0
        }
        let mut names: Vec<CString> = Vec::new();
        // SAFETY: the callback only adds to `names`.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
        names.iter().find_map(|name| {
            // SAFETY: RTLD_NOLOAD runs no code. The empty name is the program's.
            let library = Self(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) });
            if library.0.is_null() {
                return None;
            }
            // This library is never unloaded and keeps what it finds here, so Open MPI must stay loaded too.
            if let Ok(framework) = library.symbol::<Ptr>(c"ompi_pml_base_framework") {
                return Self::holding(framework);
            }
            // SAFETY: it was opened above.
            unsafe { libc::dlclose(library.0) };
            None
        })
    }

    /// The object that defines `symbol`.
    fn holding(symbol: Ptr) -> Option<Self> {
        // SAFETY: `dladdr` fills the zeroed struct in, and RTLD_NOLOAD runs no code.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(symbol, &mut info) != 0)
                .then(|| Self(libc::dlopen(info.dli_fname, libc::RTLD_NOLOAD | libc::RTLD_LAZY)))
        }
    }

    /// `T` is a pointer to the symbol's data, or the type of its function. A call through it is the caller's to justify.
    pub fn symbol<T: Copy>(self, name: &CStr) -> Result<T, String> {
        const { assert!(size_of::<T>() == size_of::<Ptr>()) };
        // SAFETY: the handle is open, or null, which stands for the global scope.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            return Err(format!("it lacks {}", name.to_string_lossy()));
        }
        // SAFETY: `T` is a pointer, and the address is not null.
        Ok(unsafe { transmute_copy(&address) })
    }

    /// The size that this build gives the C type whose class is `class`.
    fn size_of(self, class: &CStr) -> Result<usize, String> {
        // SAFETY: `opal_class_t` is the same in every release and build.
        self.symbol::<*const Class>(class).map(|class| unsafe { (*class).cls_sizeof })
    }

    /// Such as `Open MPI v4.1.4`.
    fn version(self) -> Result<String, String> {
        let get: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int = self.symbol(c"PMPI_Get_library_version")?;
        let (mut text, mut len) = ([0u8; MPI_MAX_LIBRARY_VERSION_STRING + 1], 0);
        // SAFETY: MPI allows this call at any time, and the buffer has the room that it asks for.
        unsafe { get(text.as_mut_ptr().cast(), &mut len) };
        let name = text.split(|&byte| byte == 0 || byte == b',').next().unwrap_or_default();
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}

/// What we use of an Open MPI whose layouts have been checked.
pub struct Host {
    pub library: Library,
    pub series: Series,
    pub btl_framework: *mut Framework,
    /// The BTL modules that have started, as [`ModuleItem`]s.
    pub btl_modules: *mut List,
    /// What to call with an arriving fragment, by its tag.
    pub triggers: *const Trigger,
    pub btl_dump: Ptr,
    pub own_proc: unsafe extern "C" fn() -> *const Proc,
    pub proc_for_name: *const unsafe extern "C" fn(Name) -> *const Proc,
    pub set_bit: unsafe extern "C" fn(Ptr, c_int) -> c_int,
    pack: unsafe extern "C" fn(*mut Convertor, *mut libc::iovec, *mut u32, *mut usize) -> i32,
    yield_when_idle: *const bool,
    pub modex: modex::Modex,
    pub requests: requests::Layout,
}

// SAFETY: the pointers are to Open MPI's static data and functions, which stay loaded.
unsafe impl Send for Host {}
// SAFETY: as above. Each use of that data says why it is not changed meanwhile.
unsafe impl Sync for Host {}

impl Host {
    /// The error says why this Open MPI cannot use the plug-in.
    pub fn get() -> Result<&'static Self, &'static str> {
        static HOST: OnceLock<Result<Host, String>> = OnceLock::new();
        let host = HOST.get_or_init(|| {
            let library = Library::find().ok_or("the process has no Open MPI")?;
            let version = library.version()?;
            Self::check(library, &version).map_err(|why| format!("the plug-in does not fit {version}: {why}"))
        });
        host.as_ref().map_err(String::as_str)
    }

    fn check(library: Library, version: &str) -> Result<Self, String> {
        let series = series_of(version).ok_or("it knows series 4.1 and 5.0")?;
        let sizes = [
            (c"opal_list_t_class", size_of::<List>()),
            (c"opal_free_list_item_t_class", size_of::<FreeListItem>()),
            (c"mca_base_component_list_item_t_class", size_of::<ComponentItem>()),
            (c"mca_btl_base_descriptor_t_class", size_of::<Descriptor>()),
        ];
        for (class, size) in sizes {
            if library.size_of(class)? != size {
                return Err("its structs have other sizes, as in a build with --enable-debug".into());
            }
        }
        Ok(Self {
            library,
            series,
            btl_framework: library.symbol(c"opal_btl_base_framework")?,
            btl_modules: library.symbol(c"mca_btl_base_modules_initialized")?,
            triggers: library.symbol(c"mca_btl_base_active_message_trigger")?,
            btl_dump: library.symbol(c"mca_btl_base_dump")?,
            own_proc: library.symbol(c"opal_proc_local_get")?,
            proc_for_name: library.symbol(c"opal_proc_for_name")?,
            set_bit: library.symbol(c"opal_bitmap_set_bit")?,
            pack: library.symbol(c"opal_convertor_pack")?,
            yield_when_idle: library.symbol(c"opal_progress_yield_when_idle")?,
            modex: modex::Modex::new(library, series)?,
            requests: requests::Layout::new(library)?,
        })
    }

    /// Whether Open MPI yields the core after each empty round, as it does by default with more ranks than cores.
    #[inline]
    pub fn yields_when_idle(&self) -> bool {
        // SAFETY: Open MPI sets it only as it starts.
        unsafe { *self.yield_when_idle }
    }

    /// Packs up to `len` bytes to `to`, and returns where they are and how many. Where `to` is null, nothing is copied
    /// and the place is in the program's own buffer.
    ///
    /// # Safety
    ///
    /// The convertor is prepared for a send. `to` has room for `len` bytes, or is null and [`is_plain`] holds.
    #[inline]
    pub unsafe fn pack(&self, convertor: *mut Convertor, to: *mut u8, len: usize) -> (*mut u8, usize) {
        let (mut piece, mut pieces, mut packed) = (libc::iovec { iov_base: to.cast(), iov_len: len }, 1, len);
        if len > 0 {
            // SAFETY: the caller's promise.
            unsafe { (self.pack)(convertor, &mut piece, &mut pieces, &mut packed) };
        }
        (piece.iov_base.cast(), packed)
    }
}

/// Whether a convertor's data is one run of the host's memory, which needs no conversion.
#[inline]
pub fn is_plain(convertor: &Convertor) -> bool {
    convertor.flags & (CONVERTOR_NO_OP | CONVERTOR_ON_DEVICE) == CONVERTOR_NO_OP
}

fn series_of(version: &str) -> Option<Series> {
    let (_, number) = version.rsplit_once(" v")?;
    let known = [("4.1.", Series::V4_1), ("5.0.", Series::V5_0)];
    known.into_iter().find_map(|(start, series)| number.starts_with(start).then_some(series))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_known_series_are_taken() {
        assert_eq!(series_of("Open MPI v4.1.7rc1"), Some(Series::V4_1));
        assert_eq!(series_of("Open MPI v5.0.11"), Some(Series::V5_0));
        for other in ["Open MPI v4.0.3", "Open MPI v4.10.0", "Open MPI v5.1.0a1", "Open MPI v6.0.0", ""] {
            assert_eq!(series_of(other), None, "{other}");
        }
    }
}
