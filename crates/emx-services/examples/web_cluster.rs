//! An HTTP front end that gets its pages from back ends over emx.
//!
//! ```text
//! web_cluster                                run a front end and two back ends here, and check them
//! web_cluster back NUMBER                    a back end
//! web_cluster front IP:PORT HOST/NUMBER...   a front end
//! ```
//!
//! `EMX_PROGRESS=core:N` gives either a dedicated packet core.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use emx::{Endpoint, ErrorKind, Peer};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SERVICE: u32 = 80;
const LIMIT: Duration = Duration::from_secs(5);
const NO_BACK_END: &str = "No back end answers.\n";

fn back_end(builder: emx::Builder, number: Option<u16>) -> Result<(Endpoint, u16)> {
    let endpoint = builder.listen(number, SERVICE).open()?;
    let name = endpoint.name().ok_or("it listens")?;
    let number = name.number();
    endpoint.register("page", move |message| {
        let page = format!("{} is served by {name}\n", String::from_utf8_lossy(message.payload()));
        message.reply(page.into_bytes());
    })?;
    Ok((endpoint, number))
}

struct BackEnd {
    host: String,
    number: u16,
    /// `None` until it is connected, and again once it is lost.
    peer: Mutex<Option<Peer>>,
}

struct FrontEnd {
    endpoint: Endpoint,
    back_ends: Vec<BackEnd>,
    turn: AtomicUsize,
}

impl FrontEnd {
    async fn ask(&self, back_end: &BackEnd, peer: Peer, path: &str) -> Result<String> {
        let page = self.endpoint.post_call(peer, "page", path, LIMIT).await;
        if page.as_ref().is_err_and(|error| error.kind() != ErrorKind::HandlerFailed) {
            back_end.peer.lock().unwrap().take_if(|lost| *lost == peer);
        }
        Ok(String::from_utf8(page?)?)
    }

    /// The back ends take turns, and one that fails is passed over.
    async fn page(&self, path: &str) -> Response<String> {
        let (first, count) = (self.turn.fetch_add(1, Relaxed), self.back_ends.len());
        for back_end in self.back_ends.iter().cycle().skip(first % count).take(count) {
            let Some(peer) = *back_end.peer.lock().unwrap() else { continue };
            match self.ask(back_end, peer, path).await {
                Ok(page) => return plain_text(StatusCode::OK, page),
                // An error names hosts and addresses, so it is for the log and not for the visitor.
                Err(error) => eprintln!("back end {}/{}: {error}", back_end.host, back_end.number),
            }
        }
        plain_text(StatusCode::BAD_GATEWAY, NO_BACK_END.into())
    }

    /// A back end that was restarted is found again under its name.
    async fn connect(&self) {
        for BackEnd { host, number, peer } in &self.back_ends {
            if peer.lock().unwrap().is_none() {
                let connected = tokio::time::timeout(LIMIT, self.endpoint.connect_async(host, *number, SERVICE)).await;
                *peer.lock().unwrap() = connected.ok().and_then(|result| result.ok());
            }
        }
    }
}

/// A page repeats the visitor's path, which a browser must not take for HTML.
fn plain_text(status: StatusCode, text: String) -> Response<String> {
    Response::builder().status(status).header(CONTENT_TYPE, "text/plain; charset=utf-8").body(text).unwrap()
}

async fn front_end(endpoint: Endpoint, listener: TcpListener, back_ends: Vec<(String, u16)>) -> Result<()> {
    let back_ends = back_ends.into_iter().map(|(host, number)| BackEnd { host, number, peer: None.into() }).collect();
    let front = Arc::new(FrontEnd { endpoint, back_ends, turn: 0.into() });
    front.connect().await;
    let mender = front.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            mender.connect().await;
        }
    });
    loop {
        let ((stream, _), front) = (listener.accept().await?, front.clone());
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            let front = &*front;
            let service =
                service_fn(|request| async move { Ok::<_, Infallible>(front.page(request.uri().path()).await) });
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

async fn check() -> Result<()> {
    let here = || Endpoint::builder().interfaces("lo");
    let ((first, one), (second, two)) = (back_end(here(), None)?, back_end(here(), None)?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(front_end(here().open()?, listener, [one, two].map(|number| ("localhost".into(), number)).into()));

    // How many of 100 pages, all asked for at once, come from the back end with this number.
    let share_of = async |number: u16| -> Result<usize> {
        let gets = (0..100).map(|page| async move { (page, get(address, &format!("/{page}")).await) });
        let mut share = 0;
        for (page, response) in gets.collect::<tokio::task::JoinSet<_>>().join_all().await {
            let response = response?;
            assert!(response.contains(" 200 OK") && response.contains(&format!("\n/{page} is served")), "{response}");
            share += usize::from(response.contains(&format!("endpoint {number} of")));
        }
        Ok(share)
    };
    assert_eq!(share_of(one).await?, 50);
    drop(first);
    assert_eq!(share_of(two).await?, 100);
    drop(second);
    let response = get(address, "/").await?;
    assert!(
        response.contains(" 502 Bad Gateway") && response.ends_with(&format!("\r\n\r\n{NO_BACK_END}")),
        "{response}"
    );

    let _restarted = back_end(here(), Some(one))?;
    let recovery = async {
        while !get(address, "/").await?.contains(" 200 OK") {}
        share_of(one).await
    };
    assert_eq!(tokio::time::timeout(4 * LIMIT, recovery).await??, 100);
    println!("300 pages were right, while back ends stopped and one came back");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => check().await,
        ["back", number] => {
            let _endpoint = back_end(Endpoint::builder(), Some(number.parse()?))?;
            std::future::pending().await
        }
        ["front", address, ref back_ends @ ..] if !back_ends.is_empty() => {
            let back_ends = back_ends.iter().map(|text| {
                let (host, number) = text.split_once('/').ok_or("a back end is HOST/NUMBER")?;
                Ok((host.into(), number.parse()?))
            });
            front_end(Endpoint::open()?, TcpListener::bind(address).await?, back_ends.collect::<Result<_>>()?).await
        }
        _ => Err("use: web_cluster [back NUMBER | front IP:PORT HOST/NUMBER...]".into()),
    }
}
