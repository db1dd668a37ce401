//! Calls on tokio's tasks, which share one connection with `TCP_NODELAY`. A frame is a length, a call's number and a
//! payload.

use std::io::IoSlice;
use std::sync::{Arc, Mutex};

use slab::Slab;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};

use crate::service::{self, Client, Figures, Load};

#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    /// One for each frame, as `Framed::send` makes.
    Each,
    /// One for all the small frames that are ready.
    Batched,
}

/// A task that always has more to do makes tokio look at its sockets without ever sleeping.
fn keep_awake(spins: bool) {
    if spins {
        tokio::spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
    }
}

fn split(stream: TcpStream) -> (BufReader<OwnedReadHalf>, OwnedWriteHalf) {
    stream.set_nodelay(true).unwrap();
    let (reader, writer) = stream.into_split();
    (BufReader::with_capacity(64 << 10, reader), writer)
}

fn header(number: u32, payload: &[u8]) -> [u8; 8] {
    (u64::from(number) << 32 | payload.len() as u64).to_le_bytes()
}

/// Returns the call's number, or `None` at the end of the stream.
async fn read_frame(reader: &mut BufReader<OwnedReadHalf>, payload: &mut Vec<u8>) -> Option<u32> {
    let header = reader.read_u64_le().await.ok()?;
    payload.resize(header as u32 as usize, 0);
    reader.read_exact(payload).await.ok()?;
    Some((header >> 32) as u32)
}

pub fn serve(writes: Writes, spins: bool, ip: &'static str) {
    service::on_tokio(async move {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        println!("{}", listener.local_addr().unwrap());
        let (mut reader, mut writer) = split(listener.accept().await.unwrap().0);
        keep_awake(spins);
        let (mut request, mut out, mut scratch) = (Vec::new(), Vec::new(), [0; 8]);
        while let Some(number) = read_frame(&mut reader, &mut request).await {
            let reply = service::answer(&request, &mut scratch);
            out.extend(header(number, reply).iter().chain(reply));
            let ahead = reader.buffer().split_first_chunk::<8>();
            let another = ahead.is_some_and(|(header, rest)| rest.len() >= u64::from_le_bytes(*header) as u32 as usize);
            if writes == Writes::Each || !another {
                writer.write_all(&out).await.unwrap();
                out.clear();
            }
        }
    });
}

struct Caller {
    writes: Writes,
    writer: tokio::sync::Mutex<OwnedWriteHalf>,
    batch: Mutex<Vec<u8>>,
    batched: Notify,
    waiting: Mutex<Slab<oneshot::Sender<Vec<u8>>>>,
}

impl Client for Caller {
    async fn call(&self, request: &[u8]) -> Vec<u8> {
        let (sender, reply) = oneshot::channel();
        let header = header(self.waiting.lock().unwrap().insert(sender) as u32, request);
        if self.writes == Writes::Batched && request.len() <= service::SMALL {
            self.batch.lock().unwrap().extend(header.iter().chain(request));
            self.batched.notify_one();
        } else {
            let (mut writer, mut parts) = (self.writer.lock().await, &mut [&header, request].map(IoSlice::new)[..]);
            while !parts.is_empty() {
                let written = writer.write_vectored(parts).await.unwrap();
                IoSlice::advance_slices(&mut parts, written);
            }
        }
        reply.await.unwrap()
    }

    async fn call_bulk(&self, request: &Arc<[u8]>) -> Vec<u8> {
        self.call(request).await
    }
}

impl Caller {
    async fn write_batches(self: Arc<Self>) {
        let mut out = Vec::new();
        loop {
            self.batched.notified().await;
            std::mem::swap(&mut out, &mut self.batch.lock().unwrap());
            self.writer.lock().await.write_all(&out).await.unwrap();
            out.clear();
        }
    }

    async fn read_replies(self: Arc<Self>, mut reader: BufReader<OwnedReadHalf>) {
        let mut reply = Vec::new();
        while let Some(number) = read_frame(&mut reader, &mut reply).await {
            _ = self.waiting.lock().unwrap().remove(number as usize).send(std::mem::take(&mut reply));
        }
    }
}

pub fn measure(writes: Writes, spins: bool, server: &str, load: Load) -> Figures {
    let server = server.to_owned();
    service::on_tokio(async move {
        let (reader, writer) = split(TcpStream::connect(server).await.unwrap());
        let (batch, batched, waiting) = Default::default();
        let caller = Arc::new(Caller { writes, writer: writer.into(), batch, batched, waiting });
        tokio::spawn(caller.clone().read_replies(reader));
        tokio::spawn(caller.clone().write_batches());
        keep_awake(spins);
        service::drive(caller, load).await
    })
}
