//! Serves a file's blocks over Ethernet, in the manner of ATA over Ethernet.
//!
//! ```text
//! block_store                                run both ends here, and check them
//! block_store serve FILE SHELF               serve a file or a device
//! block_store read HOST SHELF BLOCK COUNT    copy blocks to standard output
//! block_store write HOST SHELF BLOCK         copy standard input to blocks, padded with zeros, and flush
//! ```
//!
//! A shelf is a number that tells a host's servers apart. A server admits only its own user's clients.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use emx::{Call, Endpoint, ErrorKind, Message, Peer, Responder};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BLOCK: u64 = 4096;
const BLOCKS_A_CALL: u64 = 64;
const CALLS_IN_FLIGHT: usize = 8;
const SERVICE: u32 = 0x88a2;
const LIMIT: Duration = Duration::from_secs(60);

/// Every request but a flush begins with a block's number.
fn serve(endpoint: &Endpoint, mut file: File) -> Result<()> {
    let (blocks, file) = (file.seek(SeekFrom::End(0))? / BLOCK, Arc::new(file));
    let offset = move |first: &[u8; 8], count: u64| match u64::from_le_bytes(*first) {
        first if count <= BLOCKS_A_CALL && first.saturating_add(count) <= blocks => Ok(first * BLOCK),
        first => Err(format!("{count} blocks from {first} on are too many, or not among the {blocks} that there are")),
    };

    let disk = file.clone();
    let read = move |request: &[u8]| {
        let Some((first, &[count])) = request.split_first_chunk() else { return Err("a bad request".into()) };
        let (offset, mut data) = (offset(first, count.into())?, vec![0; usize::from(count) * BLOCK as usize]);
        disk.read_exact_at(&mut data, offset)?;
        Ok(data)
    };
    endpoint.register("read", move |message| answer(message, &read))?;

    let disk = file.clone();
    let write = move |request: &[u8]| {
        let (first, data) = request.split_first_chunk().ok_or("a bad request")?;
        disk.write_all_at(data, offset(first, (data.len() as u64).div_ceil(BLOCK))?)?;
        Ok(Vec::new())
    };
    endpoint.register("write", move |message| answer(message, &write))?;

    // A flush is slow, so it is answered by another thread, while reads and writes go on.
    let (ask, asked) = mpsc::channel();
    std::thread::spawn(move || flush_on_request(&file, &asked));
    Ok(endpoint.register("flush", move |message| _ = ask.send(message.defer()))?)
}

fn answer(message: Message<'_>, work: impl Fn(&[u8]) -> Result<Vec<u8>>) {
    match work(message.payload()) {
        Ok(reply) => message.reply(reply),
        Err(error) => message.fail(error),
    }
}

fn flush_on_request(file: &File, asked: &mpsc::Receiver<Responder>) {
    let mut durable = Ok(());
    while let Ok(first) = asked.recv() {
        // One sync serves all who asked before it began. The kernel forgets what it failed to write, so a later sync
        // that succeeds proves nothing.
        let waiting: Vec<_> = std::iter::once(first).chain(asked.try_iter()).collect();
        durable = durable.and_then(|()| file.sync_data());
        for responder in waiting {
            match &durable {
                Ok(()) => responder.reply(b""),
                Err(error) => responder.fail(error),
            }
        }
    }
}

struct Disk<'a>(&'a Endpoint, Peer);

impl Disk<'_> {
    fn read(&self, first: u64, count: u64, mut to: impl Write) -> Result<()> {
        let calls = (0..count).step_by(BLOCKS_A_CALL as usize).map(|done| {
            let (first, count) = (first.saturating_add(done), (count - done).min(BLOCKS_A_CALL) as u8);
            Ok(self.0.post_call(self.1, "read", (&first.to_le_bytes(), &[count]), LIMIT))
        });
        pipeline(calls, |data| to.write_all(&data))
    }

    fn write(&self, first: u64, mut from: impl Read) -> Result<()> {
        let calls = (first..).step_by(BLOCKS_A_CALL as usize).map_while(|first| {
            let mut data = Vec::new();
            let read = from.by_ref().take(BLOCKS_A_CALL * BLOCK).read_to_end(&mut data);
            data.resize(data.len().next_multiple_of(BLOCK as usize), 0);
            let call = || self.0.post_call(self.1, "write", (first.to_le_bytes().to_vec(), data), LIMIT);
            read.map(|len| (len > 0).then(call)).transpose()
        });
        pipeline(calls, |_| Ok(()))
    }

    /// When it succeeds, all writes that have returned are durable.
    fn flush(&self) -> emx::Result<()> {
        self.0.call(self.1, "flush", b"", LIMIT).map(drop)
    }
}

/// Keeps several calls in flight, and takes their replies in order.
fn pipeline<'a>(
    calls: impl Iterator<Item = io::Result<Call<'a>>>,
    mut take: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> Result<()> {
    let (mut calls, mut in_flight) = (calls.fuse(), VecDeque::new());
    loop {
        for call in calls.by_ref().take(CALLS_IN_FLIGHT - in_flight.len()) {
            in_flight.push_back(call?);
        }
        let Some(call) = in_flight.pop_front() else { return Ok(()) };
        take(call.wait()?)?;
    }
}

fn check() -> Result<()> {
    let client = Endpoint::builder().interfaces("lo").open()?;
    let start = |file| -> Result<(Endpoint, Disk<'_>)> {
        let server = Endpoint::builder().interfaces("lo").listen(None, SERVICE).open()?;
        serve(&server, file)?;
        let shelf = server.name().ok_or("it listens")?.number();
        Ok((server, Disk(&client, client.connect("localhost", shelf, SERVICE)?)))
    };
    let path = std::env::temp_dir().join(format!("block_store.{}", std::process::id()));
    let file = File::create_new(&path)?;
    std::fs::remove_file(&path)?;
    file.set_len(1000 * BLOCK)?;
    let (_server, disk) = start(file.try_clone()?)?;

    let data: Vec<u8> = (0..900 * BLOCK / 8).flat_map(u64::to_le_bytes).collect();
    disk.write(100, &data[..])?;
    disk.flush()?;
    let (mut remote, mut local) = (Vec::new(), vec![0; data.len()]);
    disk.read(100, 900, &mut remote)?;
    file.read_exact_at(&mut local, 100 * BLOCK)?;
    assert!(remote == data && local == data);
    assert!(disk.read(999, 2, io::sink()).is_err() && disk.write(1000, &b"past the end"[..]).is_err());

    // This device cannot be synced, so no flush of it may succeed.
    let (_server, void) = start(File::open("/dev/null")?)?;
    assert_eq!(void.flush().map_err(|error| error.kind()), Err(ErrorKind::HandlerFailed));
    println!("900 blocks were written, flushed and read back");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => check(),
        ["serve", path, shelf] => {
            let file = File::options().read(true).write(true).open(path)?;
            let endpoint = Endpoint::builder().listen(shelf.parse::<u16>()?, SERVICE).open()?;
            serve(&endpoint, file)?;
            loop {
                std::thread::park();
            }
        }
        ["read", host, shelf, first, count] => {
            let endpoint = Endpoint::open()?;
            let disk = Disk(&endpoint, endpoint.connect(host, shelf.parse()?, SERVICE)?);
            disk.read(first.parse()?, count.parse()?, io::stdout().lock())
        }
        ["write", host, shelf, first] => {
            let endpoint = Endpoint::open()?;
            let disk = Disk(&endpoint, endpoint.connect(host, shelf.parse()?, SERVICE)?);
            disk.write(first.parse()?, io::stdin().lock())?;
            Ok(disk.flush()?)
        }
        _ => Err("use: block_store [serve FILE SHELF | read HOST SHELF BLOCK COUNT | write HOST SHELF BLOCK]".into()),
    }
}
