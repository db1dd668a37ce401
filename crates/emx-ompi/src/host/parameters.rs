//! Open MPI's MCA parameters, and our own settings, which travel as such.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use emx_core::settings::Alias;
use emx_core::{SettingError, Settings};

use super::Library;
use crate::abi::*;

type Text = *const c_char;
type Register =
    unsafe extern "C" fn(Text, Text, Text, Text, Text, c_int, Ptr, c_int, c_int, c_int, c_int, Ptr) -> c_int;

/// Launchers forward `OMPI_MCA_*` by themselves, so `emx run` gives each setting a second name of that form.
pub fn settings() -> Result<Settings, SettingError> {
    Settings::from_pairs(std::env::vars_os(), Some(Alias { prefix: "OMPI_MCA_emx_", others: &[] }))
}

/// The parameter that says which components of one framework may be used, such as `btl`.
pub struct Selection(*mut Framework);

impl Selection {
    /// Has Open MPI read the parameter from the environment and its files.
    ///
    /// # Safety
    ///
    /// Open MPI is starting, on this thread, and has not opened the framework whose struct is named `framework`.
    pub unsafe fn read(library: Library, framework: &CStr) -> Result<Self, String> {
        let framework: *mut Framework = library.symbol(framework)?;
        let register: Register = library.symbol(c"mca_base_var_register")?;
        // SAFETY: this is the call that Open MPI makes itself as it opens the framework, and it may be repeated.
        unsafe {
            if (*framework).framework_flags & MCA_BASE_FRAMEWORK_FLAG_REGISTERED == 0 {
                register(
                    (*framework).framework_project,
                    (*framework).framework_name,
                    ptr::null(),
                    ptr::null(),
                    c"The components to use".as_ptr(),
                    MCA_BASE_VAR_TYPE_STRING,
                    ptr::null_mut(),
                    0,
                    MCA_BASE_VAR_FLAG_SETTABLE,
                    OPAL_INFO_LVL_2,
                    MCA_BASE_VAR_SCOPE_ALL_EQ,
                    (&raw mut (*framework).framework_selection).cast(),
                );
            }
        }
        Ok(Self(framework))
    }

    pub fn name(&self) -> String {
        // SAFETY: a framework has a name.
        unsafe { CStr::from_ptr((*self.0).framework_name) }.to_string_lossy().into_owned()
    }

    pub fn value(&self) -> String {
        // SAFETY: it is null or a string, and only the starting thread changes it.
        let value = unsafe { (*self.0).framework_selection.as_ref().map(|text| CStr::from_ptr(text)) };
        value.unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Sets the environment too, from which Open MPI reads the parameter again unless `MPI_T` had registered it.
    pub fn set(&mut self, value: &str) {
        let (Ok(variable), Ok(value)) = (CString::new(format!("OMPI_MCA_{}", self.name())), CString::new(value)) else {
            return;
        };
        // SAFETY: the parameter owns its string, which is null or from `malloc`. `MPI_Init` changes the environment
        // itself, so a program may not read it on another thread meanwhile.
        unsafe {
            libc::free((*self.0).framework_selection.cast());
            (*self.0).framework_selection = libc::strdup(value.as_ptr());
            libc::setenv(variable.as_ptr(), value.as_ptr(), 1);
        }
    }
}

/// The value of a string parameter that a component has registered, by its full name.
pub fn text(library: Library, name: &CStr) -> Option<String> {
    let find: unsafe extern "C" fn(Text, *mut c_int) -> c_int = library.symbol(c"mca_base_var_find_by_name").ok()?;
    let get: unsafe extern "C" fn(c_int, *mut *const Text, Ptr, Ptr) -> c_int =
        library.symbol(c"mca_base_var_get_value").ok()?;
    let (mut index, mut storage) = (0, ptr::null());
    // SAFETY: the calls only fill in what they are given. A string parameter's storage is null or a string.
    unsafe {
        let found = find(name.as_ptr(), &mut index) == OPAL_SUCCESS
            && get(index, &mut storage, ptr::null_mut(), ptr::null_mut()) == OPAL_SUCCESS;
        let text = storage.as_ref().filter(|_| found)?.as_ref()?;
        Some(CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
