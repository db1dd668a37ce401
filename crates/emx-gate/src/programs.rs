//! The programs that the kernel runs on frames, and the tables that they read.

use std::io;
use std::os::fd::OwnedFd;

use emx_link::raw::{EVERYONE, HEADER, PORTS, Traffic};

use crate::MAX_SOCKETS;
use crate::bpf::Register::{R0, R1, R2, R3, R4, R5, R6 as FRAME, R7, R8, Stack};
use crate::bpf::Test::{Above, Differs, Equal, SharesBits};
use crate::bpf::{Field, Helper, Map, Program};

/// More than a host that is full of containers has.
const MAX_INTERFACES: usize = 4096;

/// Verdicts. One that is passed goes on to the next filter, and then as if there had been none.
const PASS: i32 = -1;
const DROP: i32 = 2;

/// What the kernel knows of the frame, in `struct __sk_buff`.
const LEN: Field = Field(FRAME, 0, 4);
const PACKET_TYPE: Field = Field(FRAME, 4, 4);
const PROTOCOL: Field = Field(FRAME, 16, 4);
const HAS_VLAN_TAG: Field = Field(FRAME, 20, 4);
const INTERFACE: Field = Field(FRAME, 40, 4);

/// The bytes at `offset` in the frame, as copied to the stack. The ports are aligned there.
const fn copied(offset: usize, width: u8) -> Field {
    Field(Stack, offset as i16 - 26, width)
}

const TYPE: Field = copied(12, 2);
const TO_PORT: Field = copied(HEADER, 4);
const FROM_PORT: Field = copied(HEADER + 4, 4);
const KEY: Field = Field(Stack, -4, 4);

/// An interface that cells may send by.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Outlet {
    pub mac: [u8; 6],
    /// The longest frame, with its header.
    pub longest: u16,
}

pub struct Tables {
    /// By the interface's index.
    pub outlets: Map<Outlet>,
    /// The index of each cell's end on the host, by its port as it stands in a frame.
    pub cells: Map<u32>,
    /// The same for the cells that hear lookups, by a number below [`MAX_SOCKETS`].
    pub listeners: Map<u32>,
}

impl Tables {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            outlets: Map::new(MAX_INTERFACES)?,
            cells: Map::new(MAX_SOCKETS)?,
            listeners: Map::new(MAX_SOCKETS)?,
        })
    }

    /// For every frame that comes out of a cell. It goes out by an interface or is dropped, and never
    /// reaches the host's own stack from here.
    pub fn guard(&self, traffic: Traffic, port: u32) -> io::Result<OwnedFd> {
        let mut program = start("drop");
        program.load(R1, TYPE);
        program.jump_if(R1, Differs, ether_type(traffic), "drop");

        // No group addresses, on some of which switches act, but that lookups may be broadcast.
        program.load(R1, copied(0, 1));
        if traffic == Traffic::Lookups {
            program.add(R1, 1);
            program.jump_if(R1, SharesBits, 1, "addressed");
            for offset in [0, 2, 4] {
                program.load(R1, copied(offset, 2));
                program.jump_if(R1, Differs, 0xffff, "drop");
            }
            program.label("addressed");
        } else {
            program.jump_if(R1, SharesBits, 1, "drop");
        }

        program.look_up(&self.outlets, FROM_PORT, "drop");
        program.load(R1, LEN);
        program.load(R2, Field(R0, 6, 2));
        program.jump_if(R1, Above, R2, "drop");
        for offset in [0, 2, 4] {
            program.load(R1, Field(R0, offset as i16, 2));
            program.store(copied(6 + offset, 2), R1);
        }
        program.load(R7, FROM_PORT);
        program.store(FROM_PORT, port.to_be() as i32);
        // Writing all that was checked also moves it out of pages that the sender could still change.
        copy(&mut program, Helper::StoreBytes, "drop");
        // The veth pair has marked it as another host's, which loopback would not undo.
        program.set(R1, FRAME);
        program.set(R2, i32::from(libc::PACKET_HOST));
        program.call(Helper::ChangeType);
        redirect(&mut program, Helper::Redirect);

        program.label("drop");
        program.exit(DROP);
        program.finish()
    }

    /// For emx's frames as they arrive by an interface. Those for no cell go on unchanged.
    pub fn steering(&self) -> io::Result<OwnedFd> {
        let mut program = start("pass");
        program.load(R1, TO_PORT);
        program.jump_if(R1, Equal, EVERYONE as i32, "everyone");
        program.load(R1, PACKET_TYPE);
        program.jump_if(R1, Differs, i32::from(libc::PACKET_HOST), "pass");
        program.look_up(&self.cells, TO_PORT, "pass");
        program.load(R7, Field(R0, 0, 4));
        write_interface(&mut program);
        redirect(&mut program, Helper::RedirectPeer);

        program.label("everyone");
        program.load(R1, TYPE);
        program.jump_if(R1, Differs, ether_type(Traffic::Lookups), "pass");
        program.load(R1, PACKET_TYPE);
        program.jump_if(R1, Above, i32::from(libc::PACKET_BROADCAST), "pass");
        write_interface(&mut program);
        program.set(R8, 0);
        program.label("listener");
        program.store(KEY, R8);
        program.look_up(&self.listeners, KEY, "next");
        program.set(R1, FRAME);
        program.load(R2, Field(R0, 0, 4));
        program.set(R3, 0);
        program.call(Helper::CloneRedirect);
        program.label("next");
        program.add(R8, 1);
        program.jump_if(R8, Differs, MAX_SOCKETS as i32, "listener");
        // Sockets that are in no cell get it too.
        program.store(TO_PORT, EVERYONE as i32);
        copy(&mut program, Helper::StoreBytes, "drop");

        program.label("pass");
        program.exit(PASS);
        program.label("drop");
        program.exit(DROP);
        program.finish()
    }
}

/// For what the host sends into a cell as into any other interface. Only lookups have cause to.
pub fn egress_filter() -> io::Result<OwnedFd> {
    let mut program = Program::default();
    program.set(FRAME, R1);
    program.load(R1, PROTOCOL);
    program.jump_if(R1, Equal, ether_type(Traffic::Lookups), "pass");
    program.exit(DROP);
    program.label("pass");
    program.exit(PASS);
    program.finish()
}

fn ether_type(traffic: Traffic) -> i32 {
    (traffic as u16).to_be().into()
}

/// Copies the frame's header and ports to the stack. It jumps if the frame is too short, or had a
/// VLAN tag, which the kernel has taken out of the bytes by now.
fn start(otherwise: &'static str) -> Program {
    let mut program = Program::default();
    program.set(FRAME, R1);
    program.load(R1, HAS_VLAN_TAG);
    program.jump_if(R1, Differs, 0, otherwise);
    copy(&mut program, Helper::LoadBytes, otherwise);
    program
}

/// Copies the header and the ports, one way or the other.
fn copy(program: &mut Program, helper: Helper, on_failure: &'static str) {
    program.set(R1, FRAME);
    program.set(R2, 0);
    program.point(R3, copied(0, 1));
    program.set(R4, (HEADER + PORTS) as i32);
    program.set(R5, 0);
    program.call(helper);
    program.jump_if(R0, Differs, 0, on_failure);
}

fn write_interface(program: &mut Program) {
    program.load(R1, INTERFACE);
    program.store(TO_PORT, R1);
    copy(program, Helper::StoreBytes, "drop");
}

/// Ends the program by handing the frame to the interface in R7.
fn redirect(program: &mut Program, how: Helper) {
    program.set(R1, R7);
    program.set(R2, 0);
    program.call(how);
    program.exit(R0);
}
