//! The network as one engine sees it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use emx_proto::{Candidate, Host, Io, Link, Refusal, Route, Time, Transmit};
use emx_wire::{Address, EndpointId, Frame, Offer, Packet, Port, Quote};

use super::{Flight, Network, Report, addresses, forge};
use crate::{Batches, chance};

/// The most that Linux takes in one UDP send.
pub(super) const MAX_BATCH: usize = 65_507;

/// The most packets that Linux before 6.9 makes of one UDP send.
pub(super) const MAX_SEGMENTS: usize = 64;

pub(crate) struct Links<'a> {
    pub network: &'a mut Network,
    pub endpoint: usize,
}

impl Links<'_> {
    /// The queue of a crashed endpoint takes packets until it is checked on.
    fn seems_there(&self, to: usize) -> bool {
        let stations = &self.network.stations;
        !stations[to].gone || (stations[to].crashed && !stations[self.endpoint].departed.contains(&to))
    }

    fn report(&mut self, report: Report) {
        self.network.stations[self.endpoint].reports.push(report);
        self.network.roused.push((self.endpoint, self.network.now));
    }

    /// Returns the receiver, the rail to leave by, and the number of hops.
    fn admit(&mut self, transmit: &Transmit<'_>, len: usize) -> Result<(usize, usize, u32), Refusal> {
        let (to, number) = self.network.resolve(transmit.route).ok_or(Refusal::Unreachable)?;
        if let Route::Shm(peer) = *transmit.route
            && !self.network.stations[self.endpoint].attaching.contains_key(&to)
        {
            self.check_on(peer);
        }
        let (seems_there, link) = (self.seems_there(to), transmit.route.link());
        let network = &mut *self.network;
        let (number, hops) = network.way(self.endpoint, to, link, number).ok_or(Refusal::Unreachable)?;
        if transmit.segment.min(len) > network.max_packet(link, number) {
            return Err(Refusal::TooLarge);
        }
        let (rail, now) = (network.rail(number), network.now);
        let full = match link {
            Link::Shm => {
                let shm = network.setup.shm.filter(|_| seems_there).ok_or(Refusal::Unreachable)?;
                let tried = *network.stations[self.endpoint].attaching.entry(to).or_insert(now);
                now - tried < shm.attach.ok_or(Refusal::Unreachable)?
                    || network.stations[to].inbox.held(link) + len > shm.capacity
            }
            _ if rail.unplugged => return Err(Refusal::Unreachable),
            _ if len > transmit.segment && rail.batches == Batches::Refused => return Err(Refusal::NoBatches),
            _ => network.interface(number, self.endpoint).out.queued(now, &rail) > rail.send_queue,
        };
        if full { Err(Refusal::Busy) } else { Ok((to, number, hops)) }
    }
}

/// The bytes of bodies in `packets` or in the train that they begin. Shared memory is not counted.
fn body_bytes(link: Link, mut packets: &[u8]) -> u64 {
    let check = forge::check_for(link);
    let mut total = 0;
    while link != Link::Shm
        && let Ok((Packet::Frames { mut frames, .. }, len)) = Packet::parse(packets, check)
    {
        while let Some(frame) = frames.read() {
            total += match frame {
                Frame::Body(_, payload) => payload.len() as u64,
                Frame::Train(_, len, _) => len.into(),
                _ => 0,
            };
        }
        packets = &packets[len..];
    }
    total
}

impl Host for Links<'_> {
    fn now(&mut self) -> Time {
        self.network.now
    }

    fn offer(&mut self, bytes: &[u8]) -> Option<Offer> {
        self.network.setup.shm.filter(|shm| shm.offers)?;
        self.network.stations[self.endpoint].loans.offer(bytes)
    }

    fn revoke(&mut self) {
        self.network.stations[self.endpoint].loans.revoke();
    }

    fn fetch(&mut self, peer: EndpointId, offer: &Offer, offset: usize, into: &mut [u8]) -> bool {
        let network = &mut *self.network;
        let denied = network.setup.shm.is_none_or(|shm| chance(&mut network.rng, shm.denied));
        let owner = network.addresses.endpoint(peer).map(|peer| &network.stations[peer]);
        let fetched = owner.is_some_and(|owner| !denied && !owner.gone && owner.loans.fetch(offer, offset, into));
        network.log(|| format!("  {} fetches {} bytes at {offset}: {fetched}", self.endpoint, into.len()));
        fetched
    }

    fn warn(&mut self, text: &str) {
        self.network.log(|| format!("{} warns: {text}", self.endpoint));
        self.network.stations[self.endpoint].warnings.push(text.to_owned());
    }
}

impl Io for Links<'_> {
    fn random(&mut self, bytes: &mut [u8]) -> bool {
        self.network.entropy.fill(bytes);
        true
    }

    fn transmit(&mut self, transmit: Transmit<'_>) -> Result<(), Refusal> {
        let Transmit { route, head, tail, segment, .. } = transmit;
        if route.caps().stream {
            self.network.log(|| {
                format!(
                    "  {}> {route} {}+{} {:02x?}",
                    self.endpoint,
                    head.len(),
                    tail.len(),
                    &head[..head.len().min(32)]
                )
            });
            return self.network.write(self.endpoint, transmit);
        }
        let (from, link, len) = (self.endpoint, route.link(), head.len() + tail.len());
        assert!(len > 0 && segment > 0, "a transmit of {len} bytes in packets of {segment}");
        let packets = len.div_ceil(segment);
        let possible = if link == Link::Udp { len <= MAX_BATCH && packets <= MAX_SEGMENTS } else { packets == 1 };
        assert!(possible, "a transmit of {len} bytes in {packets} packets to {route}");

        let admitted = self.admit(&transmit, len);
        let network = &mut *self.network;
        network.log(|| {
            let start: String = head.iter().chain(tail).take(48).map(|byte| format!("{byte:02x}")).collect();
            format!("  {from}> {route} {len}/{segment} {start} {admitted:?}")
        });
        network.mishaps += u64::from(admitted == Err(Refusal::Unreachable) && link != Link::Shm);
        let (to, rail, hops) = admitted?;
        if let Some(quote) = Quote::of(head).filter(|_| link == Link::Udp && network.stations[to].crashed) {
            self.report(Report::Unreachable(*route, quote));
            return Ok(());
        }

        let mut bytes = [head, tail].concat();
        if network.stations[from].foreign != network.stations[to].foreign {
            // Each side takes its own version for the current one, and the other's for the next.
            let (ours, next) = (0xe0 | emx_wire::VERSION, 0xe0 | (emx_wire::VERSION + 1));
            bytes.iter_mut().step_by(segment).filter(|byte| **byte == ours).for_each(|byte| *byte = next);
        }
        if let Some(sabotage) = network.sabotage {
            forge::sabotage(sabotage, link, &mut bytes);
        }
        match network.forgeries.pop_front() {
            Some(forgery) if forgery.after == 0 => forge::rewrite(link, &mut bytes, |contents| forgery.apply(contents)),
            Some(forgery) => network.forgeries.push_front(forge::Forgery { after: forgery.after - 1, ..forgery }),
            None => {}
        }
        let (len, segment) = (bytes.len(), if packets == 1 { bytes.len() } else { segment });
        let anonymous = link == Link::Shm && network.setup.shm.is_some_and(|shm| shm.anonymous);
        let (own, flow) = (network.route(if anonymous { to } else { from }, link, rail), route.flow());
        let source = network.translate(Network::in_flow(own, flow), from, rail);
        let is_dead = link == Link::Udp && network.rail(rail).dead_flows >> flow & 1 != 0;
        let barred = is_dead || (link != Link::Shm && !network.passes_nat(route, to, rail));
        let station = &mut network.stations[from];
        let bytes = Rc::new(bytes);
        let flight = Flight { from, to, rail, hops, source, bytes, range: 0..len, segment, congested: false };

        let mut hasher = DefaultHasher::new();
        (station.traffic.digest, network.now.0, to, rail, segment, emx_wire::train_hash(flight.bytes()))
            .hash(&mut hasher);
        station.traffic.digest = hasher.finish();
        station.traffic.transmits += 1;
        station.traffic.packets += packets as u64;
        station.traffic.bytes += len as u64;
        station.traffic.body_bytes += body_bytes(link, head);
        if link == Link::Shm {
            network.stations[to].inbox.push(flight);
            network.roused.push((to, network.now));
            return Ok(());
        }
        station.traffic.rail_bytes[rail] += len as u64;
        let doomed = station.lose_next > 0;
        station.lose_next -= usize::from(doomed);
        network.tap(&flight);
        if doomed || barred || (packets > 1 && network.rail(rail).batches == Batches::Dropped) {
            network.mishap("lost whole", &flight);
        } else {
            network.launch(flight);
        }
        Ok(())
    }

    fn connect(&mut self, route: &Route, peer: EndpointId, essential: bool) -> bool {
        self.network.connect(self.endpoint, route, peer, essential)
    }

    fn claim(&mut self, route: &Route, peer: EndpointId, essential: bool) -> bool {
        self.network.streams.claim(self.endpoint, route, peer, essential)
    }

    fn disconnect(&mut self, route: &Route) {
        self.network.log(|| format!("  {} resets {route}", self.endpoint));
        self.network.disconnect(self.endpoint, route);
    }

    fn check_on(&mut self, peer: EndpointId) {
        let Some(to) = self.network.addresses.endpoint(peer) else { return };
        if self.network.stations[to].crashed && self.seems_there(to) {
            self.network.stations[self.endpoint].departed.push(to);
            self.report(Report::Departure(peer));
        }
    }

    fn shares_memory(&self, peer: EndpointId) -> bool {
        let Network { setup, stations, .. } = &*self.network;
        let to = self.network.resolve(&Route::Shm(peer)).filter(|&(to, _)| self.seems_there(to));
        setup.shm.is_some_and(|shm| shm.attach.is_some())
            && to.is_some_and(|(to, _)| stations[self.endpoint].attaching.contains_key(&to))
    }

    fn is_writable(&self, route: &Route) -> bool {
        self.network.streams.is_writable(self.endpoint, route)
    }

    fn is_connected(&mut self, route: &Route) -> bool {
        self.network.streams.is_connected(self.endpoint, route, self.network.now)
    }

    fn loan_word(&mut self, route: &Route) -> Option<u64> {
        self.network.streams.loan_word(self.endpoint, route)
    }

    fn forget(&mut self, peer: EndpointId) {
        self.network.close_streams(self.endpoint, Some(peer));
    }

    fn ports(&mut self) -> Vec<Port> {
        addresses::ports(&self.network.setup, self.endpoint / self.network.setup.per_host)
    }

    fn candidates(&mut self, peer: &Address, ports: &[Port]) -> Vec<Candidate> {
        self.network.candidates(self.endpoint, peer, ports)
    }

    fn fill(&mut self, link: Link) -> Option<f32> {
        Some(self.network.stations[self.endpoint].inbox.held(link) as f32 / self.capacity(link) as f32)
    }

    fn line_rate(&mut self, route: &Route) -> Option<f64> {
        let rail = self.network.rail(self.network.resolve(route)?.1);
        rail.flow_rate.is_none().then_some(rail.rate as f64 / 8e9)
    }

    fn capacity(&self, link: Link) -> usize {
        let setup = &self.network.setup;
        if link == Link::Shm { setup.shm.map_or(0, |shm| shm.capacity) } else { setup.capacity }
    }
}
