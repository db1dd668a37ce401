//! One array of numbers, spread over the windows of several processes.
//!
//! ```text
//! global_array                        run three processes here, and check their results
//! global_array lead NUMBER COUNT      be the first of COUNT processes, and listen under NUMBER
//! global_array join HOST NUMBER       be one of the others
//! ```

use std::process::Command;

use emx::{Address, Atomic, Builder, Endpoint, Peer, Remote, Window};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The elements that each process holds.
const SHARE: usize = 10_000;
const SERVICE: u32 = 0xa77a;
/// A process's entry in the roll: its window's key and its address.
const ENTRY: usize = 8 + Address::LEN;
const ROLL: u64 = 1;
const BARRIER: u64 = 2;

struct Array<'a> {
    endpoint: &'a Endpoint,
    rank: usize,
    peers: Vec<Peer>,
    shares: Vec<Remote<'a>>,
}

impl<'a> Array<'a> {
    fn new(endpoint: &'a Endpoint, roll: &[u8]) -> Result<Self> {
        let mut array = Self { endpoint, rank: 0, peers: Vec::new(), shares: Vec::new() };
        for (rank, (key, address)) in roll.chunks(ENTRY).filter_map(<[u8]>::split_first_chunk).enumerate() {
            let address = Address::from_bytes(address)?;
            let peer = endpoint.add_peer(&address)?;
            array.rank = if address == endpoint.address() { rank } else { array.rank };
            array.peers.push(peer);
            array.shares.push(endpoint.remote(peer, u64::from_le_bytes(*key)));
        }
        Ok(array)
    }

    fn len(&self) -> usize {
        self.shares.len() * SHARE
    }

    /// Who holds element `index`, and at which offset.
    fn locate(&self, index: usize) -> (Remote<'a>, u64) {
        (self.shares[index / SHARE], (index % SHARE * 8) as u64)
    }

    /// Writes a run, which may span several processes.
    fn put(&self, mut index: usize, mut values: &[u64]) -> emx::Result<()> {
        while !values.is_empty() {
            let ((share, offset), len) = (self.locate(index), values.len().min(SHARE - index % SHARE));
            share.put(offset, values[..len].iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>())?;
            (index, values) = (index + len, &values[len..]);
        }
        Ok(())
    }

    /// Reads all the shares at once.
    fn get(&self) -> emx::Result<Vec<u64>> {
        let gets: Vec<_> = self.shares.iter().map(|share| share.post_get(0, vec![0; SHARE * 8])).collect();
        let mut values = Vec::new();
        for (result, bytes) in gets.into_iter().map(emx::Request::wait) {
            result?;
            values.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        Ok(values)
    }

    /// Adds to many elements at once.
    fn add(&self, changes: impl Iterator<Item = (usize, u64)>) -> emx::Result<()> {
        let post = |(index, more)| {
            let (share, offset) = self.locate(index);
            share.post_atomic(offset, Atomic::Add, &[more], Vec::<u8>::new())
        };
        changes.map(post).collect::<Vec<_>>().into_iter().try_for_each(|add| add.wait().0.map(drop))
    }

    fn barrier(&self) -> emx::Result<()> {
        self.peers.iter().try_for_each(|&peer| self.endpoint.send(peer, BARRIER, ""))?;
        self.peers.iter().try_for_each(|&peer| self.endpoint.receive((peer, BARRIER), &mut []).map(drop))
    }
}

/// Every process writes a stretch that straddles two shares, adds to elements all over, and checks the whole.
fn work(array: &Array<'_>) -> Result<()> {
    let (len, start) = (array.len(), array.rank * SHARE + SHARE / 2);
    let squares = |from: usize, to: usize| (from..to).map(|index| (index * index) as u64).collect::<Vec<_>>();
    array.put(start, &squares(start, len.min(start + SHARE)))?;
    if array.rank == 0 {
        array.put(0, &squares(0, start))?;
    }
    array.barrier()?;

    // They all pick the same elements, so an add that was not atomic would get lost.
    let changes = || (0..5000).map(|step| (step * 7919 % len, step as u64));
    array.add(changes())?;
    array.barrier()?;

    let mut expected = squares(0, len);
    changes().for_each(|(index, more)| expected[index] += more * array.peers.len() as u64);
    assert!(array.get()? == expected, "process {} read a wrong element", array.rank);
    array.barrier()?;
    println!("process {} found all {len} elements right", array.rank);
    Ok(())
}

fn entry(endpoint: &Endpoint, window: &Window<'_>) -> Vec<u8> {
    [&window.key().to_le_bytes()[..], &endpoint.address().to_bytes()].concat()
}

/// Collects the others' entries, and tells them all.
fn lead(endpoint: &Endpoint, count: usize) -> Result<()> {
    let window = endpoint.open_window(vec![0; SHARE * 8])?;
    let mut roll = entry(endpoint, &window);
    roll.resize(count.max(1) * ENTRY, 0);
    for entry in roll.chunks_mut(ENTRY).skip(1) {
        endpoint.receive(ROLL, entry)?;
    }
    let array = Array::new(endpoint, &roll)?;
    array.peers[1..].iter().try_for_each(|&peer| endpoint.send(peer, ROLL, &roll))?;
    work(&array)
}

fn join(builder: &Builder, host: &str, number: u16) -> Result<()> {
    let endpoint = builder.open()?;
    let window = endpoint.open_window(vec![0; SHARE * 8])?;
    let leader = endpoint.connect(host, number, SERVICE)?;
    endpoint.send(leader, ROLL, entry(&endpoint, &window))?;
    let mut roll = vec![0; endpoint.probe((leader, ROLL))?.len()];
    endpoint.receive((leader, ROLL), &mut roll)?;
    work(&Array::new(&endpoint, &roll)?)
}

fn check() -> Result<()> {
    let endpoint = Endpoint::builder().interfaces("lo").listen(None, SERVICE).open()?;
    let mut other = Command::new(std::env::current_exe()?);
    other.args(["join", "localhost", &endpoint.name().ok_or("it listens")?.number().to_string()]);
    let others = [other.env("EMX_INTERFACES", "lo").spawn()?, other.spawn()?];
    lead(&endpoint, 3)?;
    for mut other in others {
        assert!(other.wait()?.success());
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => check(),
        ["lead", number, count] => {
            lead(&Endpoint::builder().listen(number.parse::<u16>()?, SERVICE).open()?, count.parse()?)
        }
        ["join", host, number] => join(&Endpoint::builder(), host, number.parse()?),
        _ => Err("use: global_array [lead NUMBER COUNT | join HOST NUMBER]".into()),
    }
}
