//! libfabric's binary interface, as of version 1.17.
//!
//! Later versions only add fields at the ends of these structs, so a provider that touches no
//! others serves them all, and needs no libfabric to be built.
#![allow(dead_code, reason = "C reads these fields, and their order is the interface")]

/// Declares C constants, and for tests the C expressions that must hold of them.
macro_rules! constants {
    ($($ty:ty { $($name:ident = $value:expr,)+ })+) => {
        $($(pub const $name: $ty = $value;)+)+

        #[cfg(test)]
        pub(super) fn facts() -> Vec<String> {
            vec![$($(format!("{} == {}ull", stringify!($name), $name),)+)+]
        }
    };
}

/// Declares C structs, and for tests the C expressions that must hold of their layout.
macro_rules! structs {
    ($(struct $name:ident = $c:ident { $($field:ident: $ty:ty,)+ })+) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(pub $field: $ty,)+
            }
        )+

        #[cfg(test)]
        pub(super) fn facts() -> Vec<String> {
            vec![$(
                format!("SIZE({}, {})", stringify!($c), size_of::<$name>()),
                $(format!(
                    "FIELD({}, {}, {}, {})",
                    stringify!($c),
                    stringify!($field).trim_start_matches("r#"),
                    std::mem::offset_of!($name, $field),
                    size_of::<$ty>(),
                ),)+
            )+]
        }
    };
}

mod constants;
mod data;
mod objects;
#[cfg(test)]
mod tests;

pub use constants::*;
pub use data::*;
pub use objects::*;
