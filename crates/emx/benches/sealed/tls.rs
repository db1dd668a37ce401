//! TLS 1.3 over TCP, by rustls with ring's AES-256-GCM, on a socket that polls as emx does.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

const NAME: &str = "bench.invalid";

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// rustls asks for a record at a time at most, so a buffer saves it most system calls.
struct Polled(BufReader<TcpStream>);

fn poll<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            done => return done,
        }
    }
}

impl Read for Polled {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        poll(|| self.0.read(bytes))
    }
}

impl Write for Polled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        poll(|| self.0.get_mut().write(bytes))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        poll(|| self.0.get_mut().write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Identity(Arc<ClientConfig>, Arc<ServerConfig>);

impl Identity {
    pub fn new() -> Self {
        let cipher_suites = vec![ring::cipher_suite::TLS13_AES_256_GCM_SHA384];
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, and has the cipher that emx uses")]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        let made = rcgen::generate_simple_self_signed([NAME.into()]).unwrap();
        let (certificate, key) =
            (made.cert.der().clone(), PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()));
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        Self(
            Arc::new(client.unwrap().with_root_certificates(roots).with_no_client_auth()),
            Arc::new(server.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()),
        )
    }

    pub fn stream(&self, socket: TcpStream, client: bool) -> Box<dyn Stream> {
        socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).unwrap();
        let socket = Polled(BufReader::with_capacity(128 << 10, socket));
        match client {
            true => Box::new(StreamOwned::new(
                ClientConnection::new(self.0.clone(), NAME.try_into().unwrap()).unwrap(),
                socket,
            )),
            false => Box::new(StreamOwned::new(ServerConnection::new(self.1.clone()).unwrap(), socket)),
        }
    }
}
