//! OPAL's doubly linked lists, whose functions are all inline in C.

use crate::abi::{List, ListItem};

/// The items of a list, as `T`, a struct that starts with a [`ListItem`].
///
/// # Safety
///
/// The list has been constructed, and no item is removed while the iterator is used.
pub unsafe fn items<T>(list: *mut List) -> impl Iterator<Item = *mut T> {
    // SAFETY: the caller's promise.
    let sentinel = unsafe { &raw mut (*list).opal_list_sentinel };
    // SAFETY: the links lead from item to item, and back to the sentinel.
    let next = move |&item: &*mut ListItem| Some(unsafe { (*item).opal_list_next }).filter(|&next| next != sentinel);
    std::iter::successors(next(&sentinel), next).map(<*mut ListItem>::cast)
}

/// Makes an empty list of zeros, for a callee that only goes through it.
///
/// # Safety
///
/// Nobody else uses the list, and it does not move afterwards.
pub unsafe fn clear(list: *mut List) {
    // SAFETY: the caller's promise.
    unsafe {
        let sentinel = &raw mut (*list).opal_list_sentinel;
        ((*sentinel).opal_list_next, (*sentinel).opal_list_prev) = (sentinel, sentinel);
    }
}

/// # Safety
///
/// Nobody else uses the list, and the item is in none.
pub unsafe fn append(list: *mut List, item: *mut ListItem) {
    // SAFETY: the caller's promise.
    unsafe {
        let sentinel = &raw mut (*list).opal_list_sentinel;
        (*item).opal_list_prev = (*sentinel).opal_list_prev;
        (*item).opal_list_next = sentinel;
        (*(*item).opal_list_prev).opal_list_next = item;
        (*sentinel).opal_list_prev = item;
        (*list).opal_list_length += 1;
    }
}

/// # Safety
///
/// Nobody else uses the list, and the item is in it.
pub unsafe fn remove(list: *mut List, item: *mut ListItem) {
    // SAFETY: the caller's promise.
    unsafe {
        (*(*item).opal_list_prev).opal_list_next = (*item).opal_list_next;
        (*(*item).opal_list_next).opal_list_prev = (*item).opal_list_prev;
        (*list).opal_list_length -= 1;
    }
}
