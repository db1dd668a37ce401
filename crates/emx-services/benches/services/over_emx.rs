//! Calls on tokio's tasks, to a handler.

use std::sync::Arc;
use std::time::Duration;

use emx::{Endpoint, Link, Peer, Wait};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::service::{self, Client, Figures, Load};

const LIMIT: Duration = Duration::from_secs(10);

fn open(link: Link, spins: bool) -> Endpoint {
    let builder = Endpoint::builder().links([Link::Udp, link]);
    builder.wait(if spins { Wait::Spin } else { Wait::Sleep }).open().unwrap()
}

pub fn serve(link: Link, spins: bool) -> ! {
    let endpoint = open(link, spins);
    let answer = |message: emx::Message<'_>| {
        let request = message.payload();
        message.reply(service::answer(request, &mut [0; 8]));
    };
    // The calls are independent, so small ones may overtake bulk.
    endpoint.register_unordered("answer", answer).unwrap();
    println!("{}", endpoint.address());
    loop {
        std::thread::park();
    }
}

struct Caller(Endpoint, Peer);

impl Client for Caller {
    async fn call(&self, request: &[u8]) -> Vec<u8> {
        self.0.post_call(self.1, "answer", request, LIMIT).await.unwrap()
    }

    async fn call_bulk(&self, request: &Arc<[u8]>) -> Vec<u8> {
        self.0.post_call(self.1, "answer", request.clone(), LIMIT).await.unwrap()
    }
}

pub fn measure(link: Link, spins: bool, server: &str, load: Load) -> Figures {
    let endpoint = open(link, spins);
    let peer = endpoint.add_peer(&server.parse().unwrap()).unwrap();
    let caller = Arc::new(Caller(endpoint, peer));
    service::on_tokio(async move {
        if !spins {
            tokio::spawn(sleep_in_the_reactor(caller.clone()));
        }
        let figures = service::drive(caller.clone(), load).await;
        assert_eq!(caller.0.link_to(peer).unwrap(), Some(link));
        figures
    })
}

/// Makes tokio's own thread the one that sleeps on the links, as it is with TCP.
async fn sleep_in_the_reactor(caller: Arc<Caller>) {
    let descriptor = caller.0.descriptor().unwrap();
    // SAFETY: it stays open, and the same, for as long as it lives.
    let mut descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }.unwrap();
    loop {
        while descriptor.get_mut().poll() {
            tokio::task::yield_now().await;
        }
        descriptor.readable().await.unwrap().clear_ready();
    }
}
