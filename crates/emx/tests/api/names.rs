//! Listening under a name and connecting to one, within this host. Nothing here reaches a network.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::thread;

use emx::{Builder, Endpoint, ErrorKind, Link};

use crate::keys::KeyFile;
use crate::support::*;

crate::on_each_link!(a_caller_is_accepted_and_known_by_name, a_client_gets_back_to_a_restarted_server);

const HERE: &str = "127.0.0.1";
const SERVICE: u32 = 0xfeed_0001;

/// Listens under a number that no other test will take, even once it is free again.
fn listener(builder: Builder) -> (Endpoint, u16) {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    loop {
        let number = 2000 + (std::process::id() % 600) as u16 * 100 + TAKEN.fetch_add(1, Relaxed);
        match builder.clone().listen(number, SERVICE).open() {
            Err(error) if error.kind() == ErrorKind::NameInUse => {}
            opened => return (opened.unwrap(), number),
        }
    }
}

fn a_caller_is_accepted_and_known_by_name(link: Link) {
    let ((server, number), (client, _)) = (listener(builder(link)), listener(builder(link)));
    let to_server = client.connect(HERE, number, SERVICE).unwrap();
    let to_client = server.accept().unwrap();
    assert_eq!(client.peer_name(to_server).unwrap(), server.name());
    assert_eq!(server.peer_name(to_client).unwrap(), client.name());
    assert_eq!(client.connect(HERE, number, SERVICE).unwrap(), to_server);
    assert_eq!(server.connect(HERE, client.name().unwrap().number(), SERVICE).unwrap(), to_client);
    assert_eq!(kind(server.within(SHORT).accept()), ErrorKind::TimedOut);
    talk(&End { endpoint: client, peer: to_server }, &End { endpoint: server, peer: to_client });
}

fn a_client_gets_back_to_a_restarted_server(link: Link) {
    let (client, (server, number)) = (builder(link).open().unwrap(), listener(builder(link)));
    let old = client.connect(HERE, number, SERVICE).unwrap();
    server.close().unwrap();
    assert!(client.receive(old, &mut [0; 8]).is_err());
    assert_eq!(kind(client.connect(HERE, number, SERVICE)), ErrorKind::NoSuchEndpoint);

    let server = builder(link).listen(number, SERVICE).open().unwrap();
    let new = client.connect(HERE, number, SERVICE).unwrap();
    assert_ne!(new, old);
    talk(&End { endpoint: client, peer: new }, &End { peer: server.accept().unwrap(), endpoint: server });
}

#[test]
fn every_form_of_the_hosts_name_leads_to_one_peer() {
    let (server, number) = listener(builder(Link::Udp).board(0));
    let (name, peer) = (server.name().unwrap(), server.add_peer(&server.address()).unwrap());
    let nic_id = name.nic_id().map(|byte| format!("{byte:02X}")).join(":");
    for host in [HERE, "127.0.0.1:0", "[::1]:0", "localhost", &format!("{}:0", name.host().to_uppercase()), &nic_id] {
        assert_eq!(server.connect(host, number, SERVICE).unwrap(), peer, "{host}");
    }
    assert_eq!(server.peer_name(peer).unwrap(), Some(name));
}

#[test]
fn each_fault_has_its_own_error() {
    let (client, (server, number)) = (builder(Link::Udp).open().unwrap(), listener(builder(Link::Udp)));
    assert_eq!(kind(client.connect(HERE, number, SERVICE + 1)), ErrorKind::WrongKey);
    assert_eq!(kind(server.within(SHORT).accept()), ErrorKind::TimedOut);
    assert_eq!(kind(client.connect("127.0.0.1:1", number, SERVICE)), ErrorKind::HostNotFound);
    assert_eq!(kind(client.connect("127.0.0.1:x", number, SERVICE)), ErrorKind::Address);
    assert_eq!(kind(client.accept()), ErrorKind::Invalid);
    assert_eq!(kind(builder(Link::Udp).listen(number, 0).open()), ErrorKind::NameInUse);
    assert_eq!(kind(builder(Link::Udp).listen(None, 0).board(1).open()), ErrorKind::Setting);
    for bad in ["10.0.0.0/33", "node7", ",", "::/"] {
        assert_eq!(kind(builder(Link::Udp).allow(bad).open()), ErrorKind::Setting, "{bad}");
    }
    client.close().unwrap();
    assert_eq!(kind(client.connect(HERE, number, SERVICE)), ErrorKind::Closed);
}

#[test]
fn a_silent_listener_costs_a_timeout_and_a_close_ends_the_wait() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let number = listener(builder(Link::Udp)).1;
    let name = SocketAddr::from_abstract_name(format!("emx/name/{number}")).unwrap();
    // A child that another test is starting may hold the old socket for a moment.
    let mut deaf = None;
    eventually("the number is free", || UnixDatagram::bind_addr(&name).map(|socket| deaf = Some(socket)).is_ok());
    let client = builder(Link::Udp).peer_timeout(Some(SHORT)).open().unwrap();
    let error = client.connect(HERE, number, SERVICE).unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains(&number.to_string()), "{error}");

    let (client, _) = listener(builder(Link::Udp).peer_timeout(None));
    assert_eq!(kind(client.within(SHORT).connect(HERE, number, SERVICE)), ErrorKind::TimedOut);
    thread::scope(|scope| {
        let waits =
            [spawn_blocked(scope, || client.connect(HERE, number, SERVICE)), spawn_blocked(scope, || client.accept())];
        client.close().unwrap();
        assert_eq!(waits.map(|wait| kind(wait.join().unwrap())), [ErrorKind::Closed; 2]);
    });
}

#[test]
fn many_at_once_get_numbers_of_their_own_and_all_meet() {
    let ends: Vec<Endpoint> = (0..6).map(|_| builder(Link::Shm).listen(None, SERVICE).open().unwrap()).collect();
    let numbers: HashSet<u16> = ends.iter().map(|end| end.name().unwrap().number()).collect();
    assert_eq!(numbers.len(), ends.len());
    thread::scope(|scope| {
        for (end, &number) in ends.iter().flat_map(|end| numbers.iter().map(move |number| (end, number))) {
            scope.spawn(move || {
                let peer = end.connect(HERE, number, SERVICE).unwrap();
                assert_eq!(end.peer_name(peer).unwrap().unwrap().number(), number);
            });
        }
    });
}

#[test]
fn a_key_file_must_be_the_same_at_both_ends() {
    let files = [KeyFile::new(), KeyFile::new()];
    let builders = [files[0].builder(Link::Udp), files[1].builder(Link::Udp), builder(Link::Udp)];
    for (at, server) in builders.iter().enumerate() {
        let (_server, number) = listener(server.clone());
        for (other, client) in builders.iter().map(|client| client.open().unwrap()).enumerate() {
            let kinds = [SERVICE, 0].map(|id| client.connect(HERE, number, id).err().map(|error| error.kind()));
            let expected =
                if at == other { [None, Some(ErrorKind::WrongKey)] } else { [Some(ErrorKind::Incompatible); 2] };
            assert_eq!(kinds, expected);
        }
    }
}
