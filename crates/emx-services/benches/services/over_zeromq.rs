//! A `DEALER` socket at each end, with no runtime and one frame a message, which is the least that ZeroMQ can do.
//!
//! libzmq is loaded when the benchmark runs, so nothing else needs it. Its I/O thread cannot be made to spin, and shares
//! the core, so the thread that does spin yields at every turn.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::mem::transmute_copy;
use std::time::{Duration, Instant};

use crate::service::{self, BULK, BULK_IN_FLIGHT, Figures, Load, Mark, PAUSE, SMALL, Tally, WARM_UP};

const DEALER: c_int = 5;
const DONTWAIT: c_int = 1;
const POLLIN: i16 = 1;
const LAST_ENDPOINT: c_int = 32;

type Handle = *mut c_void;

#[repr(C)]
struct PollItem(Handle, c_int, i16, i16);

fn library() -> Handle {
    // SAFETY: the name ends in a NUL, and loading libzmq runs nothing that harms this process.
    unsafe { libc::dlopen(c"libzmq.so.5".as_ptr(), libc::RTLD_NOW) }
}

pub fn is_installed() -> bool {
    !library().is_null()
}

/// # Safety
/// `F` is the type of that function.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the name ends in a NUL.
    let address = unsafe { libc::dlsym(library(), name.as_ptr()) };
    assert!(!address.is_null(), "libzmq has {name:?}");
    // SAFETY: the caller's promise.
    unsafe { transmute_copy(&address) }
}

struct Socket {
    handle: Handle,
    spins: bool,
    send: unsafe extern "C" fn(Handle, *const u8, usize, c_int) -> c_int,
    receive: unsafe extern "C" fn(Handle, *mut u8, usize, c_int) -> c_int,
    poll: unsafe extern "C" fn(*mut PollItem, c_int, c_long) -> c_int,
}

impl Socket {
    /// `attach` is `zmq_bind` or `zmq_connect`.
    fn new(attach: &CStr, address: &str, spins: bool) -> Self {
        // SAFETY: the types are those of zmq.h, and the address outlives its call.
        unsafe {
            let context = function::<unsafe extern "C" fn() -> Handle>(c"zmq_ctx_new")();
            let handle = function::<unsafe extern "C" fn(Handle, c_int) -> Handle>(c"zmq_socket")(context, DEALER);
            let attach = function::<unsafe extern "C" fn(Handle, *const c_char) -> c_int>(attach);
            assert_eq!(attach(handle, CString::new(address).unwrap().as_ptr()), 0);
            Self {
                handle,
                spins,
                send: function(c"zmq_send"),
                receive: function(c"zmq_recv"),
                poll: function(c"zmq_poll"),
            }
        }
    }

    fn address(&self) -> String {
        let (mut text, mut len) = ([0; 64], 64);
        // SAFETY: the type is that of zmq.h, and `text` is writable for `len` bytes.
        unsafe {
            let get = function::<unsafe extern "C" fn(Handle, c_int, *mut u8, *mut usize) -> c_int>(c"zmq_getsockopt");
            get(self.handle, LAST_ENDPOINT, text.as_mut_ptr(), &mut len);
        }
        CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().into()
    }

    fn send(&self, message: &[u8]) {
        // SAFETY: the message is readable for its length.
        assert!(unsafe { (self.send)(self.handle, message.as_ptr(), message.len(), 0) } >= 0);
    }

    /// `None` at the deadline.
    fn receive<'a>(&self, buffer: &'a mut [u8], deadline: Option<Instant>) -> Option<&'a [u8]> {
        let flags = if self.spins || deadline.is_some() { DONTWAIT } else { 0 };
        loop {
            // SAFETY: the buffer is writable for its length.
            let len = unsafe { (self.receive)(self.handle, buffer.as_mut_ptr(), buffer.len(), flags) };
            if len >= 0 {
                return Some(&buffer[..len as usize]);
            }
            let left = deadline.map_or(Some(PAUSE), |deadline| deadline.checked_duration_since(Instant::now()))?;
            if self.spins {
                std::thread::yield_now();
            } else {
                // SAFETY: there is one item, which outlives the call.
                unsafe { (self.poll)(&mut PollItem(self.handle, 0, POLLIN, 0), 1, left.as_millis() as c_long + 1) };
            }
        }
    }
}

pub fn serve(spins: bool, ip: &str) {
    let socket = Socket::new(c"zmq_bind", &format!("tcp://{ip}:*"), spins);
    println!("{}", socket.address());
    let mut buffer = vec![0; BULK];
    while let Some(request) = socket.receive(&mut buffer, None) {
        socket.send(service::answer(request, &mut [0; 8]));
    }
}

pub fn measure(spins: bool, server: &str, load: Load) -> Figures {
    let socket = Socket::new(c"zmq_connect", server, spins);
    let mark = || {
        socket.send(&[]);
        Mark::new(socket.receive(&mut [0; 8], None).unwrap())
    };
    run(&socket, load, WARM_UP);
    let start = mark();
    run(&socket, load, load.span()).figures(&start, &mark())
}

/// The load of [`service::drive`]. Replies come in the order of their requests.
fn run(socket: &Socket, load: Load, span: Duration) -> Tally {
    let (mut tally, mut in_flight, bulk) = (Tally::default(), VecDeque::new(), vec![7; BULK]);
    let mut numbers = 0..;
    let mut call = || {
        let (request, start) = (service::request(numbers.next().unwrap()), (load != Load::Many).then(Instant::now));
        socket.send(&request);
        Some((request, start))
    };
    let call_bulk = || {
        socket.send(&bulk);
        None
    };
    in_flight.extend((0..load.small_in_flight()).map(|_| call()));
    in_flight.extend((0..if load == Load::BesideBulk { BULK_IN_FLIGHT } else { 0 }).map(|_| call_bulk()));
    let (end, mut paused_until, mut buffer) = (Instant::now() + span, None, [0; SMALL]);
    while !in_flight.is_empty() {
        let Some(reply) = socket.receive(&mut buffer, paused_until) else {
            paused_until = None;
            in_flight.push_back(call());
            continue;
        };
        let now = Instant::now();
        let Some((request, start)) = in_flight.pop_front().unwrap() else {
            assert!(*reply == bulk[..SMALL]);
            tally.bulk_calls += 1;
            in_flight.extend((now < end).then(call_bulk));
            continue;
        };
        assert!(reply == request);
        tally.times.extend(start.map(|start| now - start));
        tally.calls += 1;
        if now < end && load == Load::BesideBulk {
            paused_until = Some(now + PAUSE);
        } else if now < end {
            in_flight.push_back(call());
        }
    }
    tally
}
