//! Just enough of eBPF to write a short traffic-control program, load it and share tables with it.

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use emx_link::sys::check;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const MAP_TYPE_HASH: u32 = 1;
const PROG_TYPE_SCHED_CLS: u32 = 3;

/// # Safety
///
/// `request` must be the start of `bpf_attr` for `command`, with no padding, and its pointers valid.
unsafe fn bpf<T>(command: u32, request: &T) -> io::Result<i32> {
    // SAFETY: the caller answers for the request.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, ptr::from_ref(request), size_of::<T>()) } as i32)
}

/// A table in the kernel, from four bytes to a `V`, which must be plain data with no padding.
pub struct Map<V> {
    fd: OwnedFd,
    value: PhantomData<V>,
}

/// A map, a key, a value and flags.
#[repr(C)]
struct Element(u32, u32, u64, u64, u64);

impl<V> Map<V> {
    pub fn new(capacity: usize) -> io::Result<Self> {
        // SAFETY: the request is a type, two sizes and a count, and gives a new descriptor.
        let fd = unsafe { bpf(MAP_CREATE, &[MAP_TYPE_HASH, 4, size_of::<V>() as u32, capacity as u32]) }?;
        // SAFETY: nothing else owns it.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd) }, value: PhantomData })
    }

    pub fn insert(&self, key: [u8; 4], value: &V) -> io::Result<()> {
        let element = Element(self.fd.as_raw_fd() as u32, 0, key.as_ptr() as u64, ptr::from_ref(value) as u64, 0);
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(MAP_UPDATE_ELEM, &element) }.map(drop)
    }

    pub fn remove(&self, key: [u8; 4]) {
        // SAFETY: the key has the size that the map was made with. This fails only if it is absent.
        let _ = unsafe { bpf(MAP_DELETE_ELEM, &Element(self.fd.as_raw_fd() as u32, 0, key.as_ptr() as u64, 0, 0)) };
    }
}

/// A call takes its arguments in R1 to R5, spoils them, and answers in R0.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    /// The top of the stack.
    Stack = 10,
}

/// A place in memory: a register, an offset from it, and a width of 1, 2 or 4 bytes.
#[derive(Clone, Copy)]
pub struct Field(pub Register, pub i16, pub u8);

impl Field {
    fn size_code(self) -> u8 {
        match self.2 {
            1 => 0x10,
            2 => 0x08,
            _ => 0x00,
        }
    }
}

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Number(i32),
    Register(Register),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

/// Comparisons of 64 bits, unsigned.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Test {
    Equal = 0x15,
    Above = 0x25,
    SharesBits = 0x45,
    Differs = 0x55,
}

/// The kernel's functions, by their numbers.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    StoreBytes = 9,
    CloneRedirect = 13,
    Redirect = 23,
    LoadBytes = 26,
    ChangeType = 32,
    RedirectPeer = 155,
}

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    number: i32,
}

/// A program in the writing, whose jumps go to labels.
#[derive(Default)]
pub struct Program {
    code: Vec<Instruction>,
    labels: Vec<(&'static str, usize)>,
    jumps: Vec<(&'static str, usize)>,
}

impl Program {
    fn emit(&mut self, code: u8, to: Register, from: u8, offset: i16, number: i32) {
        let registers = if cfg!(target_endian = "little") { from << 4 | to as u8 } else { (to as u8) << 4 | from };
        self.code.push(Instruction { code, registers, offset, number });
    }

    fn operate(&mut self, code: u8, register: Register, operand: Operand) {
        match operand {
            Operand::Number(number) => self.emit(code, register, 0, 0, number),
            Operand::Register(from) => self.emit(code | 0x08, register, from as u8, 0, 0),
        }
    }

    pub fn set(&mut self, register: Register, to: impl Into<Operand>) {
        self.operate(0xb7, register, to.into());
    }

    pub fn add(&mut self, register: Register, number: i32) {
        self.operate(0x07, register, number.into());
    }

    pub fn point(&mut self, register: Register, at: Field) {
        self.set(register, at.0);
        self.add(register, at.1.into());
    }

    pub fn load(&mut self, register: Register, from: Field) {
        self.emit(0x61 | from.size_code(), register, from.0 as u8, from.1, 0);
    }

    pub fn store(&mut self, to: Field, value: impl Into<Operand>) {
        match value.into() {
            Operand::Number(number) => self.emit(0x62 | to.size_code(), to.0, 0, to.1, number),
            Operand::Register(from) => self.emit(0x63 | to.size_code(), to.0, from as u8, to.1, 0),
        }
    }

    pub fn jump_if(&mut self, register: Register, test: Test, other: impl Into<Operand>, label: &'static str) {
        self.jumps.push((label, self.code.len()));
        self.operate(test as u8, register, other.into());
    }

    pub fn label(&mut self, label: &'static str) {
        self.labels.push((label, self.code.len()));
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(0x85, Register::R0, 0, 0, helper as i32);
    }

    /// Makes R0 point at the value for `key`, or else jumps.
    pub fn look_up<V>(&mut self, map: &Map<V>, key: Field, if_absent: &'static str) {
        // A number of 64 bits takes two instructions, and the 1 marks it as a map's descriptor.
        self.emit(0x18, Register::R1, 1, 0, map.fd.as_raw_fd());
        self.emit(0, Register::R0, 0, 0, 0);
        self.point(Register::R2, key);
        self.call(Helper::MapLookup);
        self.jump_if(Register::R0, Test::Equal, 0, if_absent);
    }

    pub fn exit(&mut self, verdict: impl Into<Operand>) {
        self.set(Register::R0, verdict);
        self.emit(0x95, Register::R0, 0, 0, 0);
    }

    /// Has the kernel check the program, and take it.
    pub fn finish(mut self) -> io::Result<OwnedFd> {
        for (label, from) in self.jumps {
            let (_, to) = self.labels.iter().find(|(name, _)| *name == label).expect("every label is placed");
            self.code[from].offset = *to as i16 - from as i16 - 1;
        }
        /// A type, the count and address of the instructions, and a licence.
        #[repr(C)]
        struct Load(u32, u32, u64, u64);
        let licence = c"MIT OR Apache-2.0".as_ptr() as u64;
        let request = Load(PROG_TYPE_SCHED_CLS, self.code.len() as u32, self.code.as_ptr() as u64, licence);
        // SAFETY: the request points at the code and at a string, and gives a descriptor that nothing else owns.
        unsafe { bpf(PROG_LOAD, &request).map(|fd| OwnedFd::from_raw_fd(fd)) }
    }
}
