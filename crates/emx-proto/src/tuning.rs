//! Every value that is a matter of judgement, with where it comes from. Limits that both ends must agree on stand
//! beside the code that checks them.
//!
//! These are constants, and no settings. With the feature `sweep`, the simulator can scale each.

use std::time::Duration;

const fn ns(count: u64) -> Duration {
    Duration::from_nanos(count)
}

const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

macro_rules! tuning {
    ($($(#[doc = $origin:literal])+ $name:ident: $kind:ident = $value:expr,)+) => {
        /// See the module.
        #[derive(Clone, Debug)]
        pub struct Tuning {
            $($(#[doc = $origin])+ pub $name: $kind,)+
        }

        const DEFAULT: Tuning = Tuning { $($name: $value,)+ };

        /// The names of all values.
        #[cfg(feature = "sweep")]
        pub const NAMES: &[&str] = &[$(stringify!($name),)+];

        /// Gives this thread the defaults, with each named value multiplied by its factor.
        #[cfg(feature = "sweep")]
        pub fn scale(factors: &[(&str, f64)]) {
            let factor = |name| factors.iter().find(|(other, _)| *other == name).map_or(1.0, |&(_, factor)| factor);
            let scaled = Tuning { $($name: tuning!(@scale $kind, DEFAULT.$name, factor(stringify!($name))),)+ };
            CURRENT.set(Box::leak(Box::new(scaled)));
        }
    };
    (@scale Duration, $value:expr, $factor:expr) => { $value.mul_f64($factor) };
    (@scale $kind:ident, $value:expr, $factor:expr) => { ($value as f64 * $factor) as $kind };
}

#[cfg(feature = "sweep")]
thread_local!(static CURRENT: std::cell::Cell<&'static Tuning> = const { std::cell::Cell::new(&DEFAULT) });

/// The values in force.
#[inline(always)]
pub fn tuning() -> &'static Tuning {
    #[cfg(feature = "sweep")]
    return CURRENT.get();
    #[cfg(not(feature = "sweep"))]
    &DEFAULT
}

tuning! {
    // Messages

    /// How much of a rendezvous body goes with its envelope. Two trains fill the round trip of the pull on a LAN.
    eager_part: usize = 120 * KIB,
    /// A send that is too long to be eager, but goes unasked, is copied too while the copies take no more than this. Such a
    /// copy stays in the cache, and costs less than waiting for the ack.
    cached_copies: usize = 512 * KIB,
    /// Any other such send is copied once its peer has been quiet for this long beyond a round trip. One long call and its read.
    late_copy_after: Duration = us(120),
    /// That stops once all copies take this much. Linux's largest send buffer by default (`tcp_wmem`).
    late_copies_max: usize = 4 * MIB,
    /// A send that no receive has matched is copied after so many looks, a millisecond apart. Its pull may then have to wait
    /// for the standby thread, so this is many times that thread's longest tick.
    unmatched_looks: usize = 200,
    /// Or after so many, where a long message waits at the sender too. The ranks have then likely all sent first.
    crossed_looks: usize = 2,
    /// With so many bundles unsent, new messages wait in their callers' buffers. About one UDP batch.
    bundles_queued_max: usize = 64,
    /// A send that a limit has held back for this long names the setting. Longer than a usual imbalance of ranks.
    blocked_warning: Duration = ms(5000),
    /// An inject that has lacked room for this long may exceed the limit. Longer than a scheduler's time slice.
    overdraft_after: Duration = ms(10),
    /// By so many bytes for each second of the stall. The default limit, once a second.
    overdraft_rate: usize = 64 * MIB,
    /// The credit of a new peer, which doubles each time that it is used up. Four of the largest eager messages.
    credit_start: usize = 128 * KIB,
    /// With more unexpected bytes than this, a receiver has long bodies wait for its pull. Their copies would miss the cache,
    /// and take fresh pages.
    lagging: usize = 2 * MIB,
    /// A peer that uses its credit up may have one part in this many of what is free. Ten times a halo's neighbours.
    busy_peers: usize = 256,
    /// A receiver reads an offered body by itself once its sender has not fed the queue for this long. A sender that
    /// polls fills several slots in that time.
    single_copy_after: Duration = us(30),

    // Coalescing

    /// Sends this close together may share a packet. Less than a packet costs to send.
    back_to_back: Duration = us(2),
    /// The longest that sends go on being coalesced. About a round trip on a fast LAN.
    hold_max: Duration = us(20),
    /// A packet that waited this long after the last send was left behind by a caller that computes.
    stranded_after: Duration = us(100),
    /// Even such a caller gains by coalescing a run this long. Measured with a stream of 8 B messages.
    unheld_max: u32 = 256,
    /// So many packets that left promptly make up for one that was left behind.
    forgive_after: u32 = 8,
    /// Messages from this size on are aggregated into trains. Shorter ones go about eight to a packet anyway.
    aggregate_min: usize = 128,

    // Acks

    /// An ack goes alone once its path has been quiet for this long (`max_ack_delay` of RFC 9000, 13.2.1). Enough for a
    /// reply to be made, and well short of `pto_min`.
    ack_delay: Duration = us(40),
    /// A send this soon after a message is a reply to it, even with a lone ack sent in between. A later one would hold the
    /// message's sender up for longer than that ack takes.
    reply_within: Duration = us(12),
    /// After so many replies in a row, an urgent ack waits for the next. Each wrong guess makes it four times as many.
    replies_trusted: u32 = 8,

    // Recovery

    /// The least probe timeout (PTO; RFC 9002, 6.2). It covers `ack_delay` and a busy moment.
    pto_min: Duration = us(100),
    /// The least for bodies to a crowded receiver. They wait in queues at both ends, which probes by all would overflow.
    pto_crowd: Duration = ms(1),
    /// A receiver is crowded when its window is no more than this: under a tenth of the usual socket buffer.
    crowd_window: usize = 32 * KIB,
    /// The most that it backs off to on a path in use, which bounds the stall after an outage. Linux's least RTO.
    pto_max: Duration = ms(200),
    /// The same on a suspect path, so that it is given up soon after its grace. A fifth of `suspect_grace`.
    pto_max_suspect: Duration = ms(4),
    /// The same on a path that is down, which bounds how long a mended link lies idle.
    pto_max_down: Duration = ms(1000),
    /// One lost packet takes a whole train with it. So while losses come more often than once in this much, each packet has a
    /// header. Trains then waste under 1%.
    trains_off_for: usize = 8 * MIB,
    /// A full link is tried again at every poll. A sleeper is woken for it after this long, doubled at each refusal.
    retry_start: Duration = us(10),

    // Congestion

    /// The first congestion window. Senders that start together lose most of it, and a larger one saves one round trip.
    cwnd_start: usize = 32 * KIB,
    /// The least. Pacing spreads packets over several round trips, which lets many senders through one shallow queue.
    cwnd_min: usize = 256,
    /// What may be in flight until the peer has told its window. One packet: it may be meeting hundreds of peers at once.
    peer_window_start: usize = KIB,
    /// A receiver that keeps up lets what so many of the least round trips deliver be in flight. Moderation, and acks that
    /// wait behind bodies in the other direction, make a real one that much longer.
    wire_round_trips: f32 = 4.0,
    /// It keeps up while its socket is less full than this. The rest takes the bursts that interrupts make.
    fill_target: f32 = 0.5,
    /// It looks every two round trips, or this often. A look is a system call.
    fill_every: Duration = us(100),
    /// Unused sending time that a paced path may catch up on. A sleeper wakes this late (Linux's timer slack).
    pacing_slack: Duration = us(50),
    /// So many senders have a turn at a receiver at once. With half as many it idles, as some are busy or have small
    /// congestion windows.
    turns: usize = 16,
    /// There are fewer where each would have a smaller window than this, a third of which is asked to be acknowledged.
    turn_window_min: usize = 12 * KIB,
    /// Losses while senders wait cut the window that they share, down to this. The shallowest queue of a switch port.
    crowd_window_min: usize = 64 * KIB,
    /// It grows by this for every two that arrive without one.
    crowd_growth: usize = 4 * KIB,
    /// Bodies that come after this long without any begin a burst. Several round trips on a LAN.
    burst_gap: Duration = us(500),
    /// A turn ends after so many bytes, if another sender waits. That bounds the wait of a short body.
    turn_bytes: usize = 256 * KIB,
    /// It also ends when no body has come for this long, beyond two round trips.
    turn_patience: Duration = ms(1),
    /// A sender that waits for its turn sends one packet this often.
    turn_wait_max: Duration = ms(100),
    /// The most that several senders may have in flight together, beside what is on the wire. A port's part of a shallow buffer.
    shared_window_max: usize = 512 * KIB,
    /// Senders are counted over this long. Several round trips on a LAN.
    fan_in_epoch: Duration = ms(5),
    /// A lone loss spares a window up to this size. Two full batches.
    random_loss_window: usize = 128 * KIB,
    /// It does so while under this share of packets is lost. A full queue was seen to drop more.
    random_loss_share: f32 = 0.025,
    /// And while the round trip is under this. A longer one has a queue in it, or crosses networks that others share.
    random_loss_rtt: Duration = us(600),

    // Paths

    /// So many rounds in a row in which large packets die and small ones pass are a black hole (RFC 8899, 4.3).
    black_hole_rounds: u8 = 5,
    /// Larger packets are tried again after this long (`PMTU_RAISE_TIMER`), doubled each time,
    mtu_raise_start: Duration = ms(1000),
    /// up to this.
    mtu_raise_max: Duration = ms(32_000),
    /// A path is silent once so many probes in a row have had no answer (RFC 9002's persistent congestion).
    silent_after: u32 = 3,
    /// It is given up once others have been answering for this long. Longer than a scheduler's time slice.
    suspect_grace: Duration = ms(20),
    /// And then for this long, since the peer may have been away for all of that.
    suspect_last_grace: Duration = ms(1),
    /// Round trips that differ by less may differ only by when they were measured. A NIC's interrupt moderation.
    clearly_nearer: Duration = us(50),
    /// A spare path is raced against the one in use so many times, since routes to a peer can differ by whole hops.
    race_probes: u8 = 4,
    /// It leaves the race after so many probes without an answer.
    race_patience: u32 = 6,
    /// It wins with a round trip that is shorter by a fifth, and by this. Less than a hop costs.
    race_margin: Duration = us(2),
    /// None of several paths gets more than it can send in this time beyond two round trips, since they share the
    /// socket's buffers. Measured with rails of unequal speed.
    queue_max: Duration = ms(2),
    /// The same for any path while small messages go among bodies. It still covers a receiver that has to be woken.
    queue_max_mixed: Duration = ms(1),
    /// That lasts for so many bytes of bodies after the last such message.
    mixed_for: usize = 32 * MIB,
    /// Bodies that take this many times as long as the path's peak allows have waited for their receiver. Both ways at once
    /// make it two.
    held_up: f32 = 2.5,
    /// A smaller chunk costs more in system calls than finer striping gains.
    stripe_min: usize = 8 * KIB,
    /// The most of a body in one slot of shared memory. Measured: the two copies overlap best at this size,
    slot_max: usize = 32 * KIB,
    /// and at this in a body of up to eight slots, or a message that goes whole.
    slot_short: usize = 16 * KIB,

    // Flows

    /// A path that has been silent for this long seeks another flow. Longer than switches' queues hold a packet.
    detour_after: Duration = ms(1),
    /// That doubles with each silence that ends by itself, up to this. Half of what a dead switch may cost.
    detour_after_max: Duration = ms(5),
    /// That is also the wait for a peer whose window is under this. It has fifty senders or more, or has not told.
    swamped_window: usize = 4 * KIB,
    /// An endpoint challenges a flow at most this often, after each path's first. All fifteen then take 3 ms.
    detour_every: Duration = us(200),
    /// Until a path's speed is measured, what it has in flight gets this long for each byte. 200 Mbit.
    byte_time_unknown: Duration = ns(40),
    /// A peer is heavy while this much is queued or in flight. With less, the round trip limits it, not the flow, so less is not
    /// cut up among flows either.
    spread_backlog: usize = 256 * KIB,
    /// Its rate is measured over this much of such time. Several of `queue_max`.
    spread_epoch: Duration = ms(8),
    /// More flows are tried below this share of the interface's rate. Three links of four, less their headers, are under it.
    spread_below: f32 = 0.75,
    /// They are kept if they are faster by this factor. A fourth link adds a third.
    spread_gain: f32 = 1.2,
    /// So many epochs pass before the next trial, and eight times as many before each later one,
    spread_pause: u32 = 32,
    /// up to this, which is about a minute.
    spread_pause_max: u32 = 8192,

    // Streams

    /// The most of a body in one call to a stream, which with its loan word fits a pipe of 512 KiB.
    stream_chunk: usize = 500 * KIB,
    /// A slow stream gets what it sends in this time, so that acks show that it moves.
    stream_chunk_time: Duration = ms(1),
    /// Fewer bytes may pass within a shaper's burst, and say nothing of a path's peak rate.
    peak_bytes_min: usize = 192 * KIB,
    /// The most in flight on a stream. Linux's largest send buffer by default (`tcp_wmem`).
    stream_window: usize = 4 * MIB,
    /// Pages are lent from this size on. With bare sockets, that loses to a copy at 64 KiB, and first gains at 256.
    lend_min: usize = 192 * KIB,
    /// Lending and copying are each measured over this much. Twice `stream_window`.
    lend_epoch: usize = 8 * MIB,
    /// Lending must be faster by this factor, which is about the noise of an epoch.
    lend_margin: f32 = 1.05,
    /// Envelopes and control may take a stream that delivers what it has in flight within this long. Two large eager bodies.
    stream_queue_short: Duration = us(250),
    /// An ack that nothing waits for stays this long for a ride on its stream. Well short of `stream_pto_min`.
    stream_ack_delay: Duration = us(400),
    /// A stream's least probe timeout. Probes wait behind its bodies, and TCP mends most losses by itself.
    stream_pto_min: Duration = ms(1),
    /// A silent stream is given up once datagrams have been answered for this long. Far below TCP's least RTO.
    stream_grace: Duration = ms(4),
    /// Bodies avoid streams while datagrams lose this share. At 0.3%, one window in three holds a loss.
    stream_loss_max: f32 = 0.003,
    /// After a stream has failed, bodies go as datagrams for this long, and four times as long after each failure in a row,
    stream_backoff: Duration = ms(200),
    /// up to this.
    stream_backoff_max: Duration = ms(20_000),
    /// Both links are first timed for a size after so many chunks of it, which shows the peer to be worth a connection,
    stream_trial_first: u32 = 128,
    /// and then after every so many, which keeps trials under 1% of the calls.
    stream_trial_every: u32 = 2048,
    /// A stream's call must be cheaper by this factor, since its reads and acks cost more. Measured with bare sockets.
    stream_margin: f32 = 1.15,
    /// Hellos take streams too from this try on, after 50 ms. A peer that is merely busy has mostly answered by then.
    stream_hello_tries: u32 = 8,
    /// A peer whose paths have all been silent for this long is tried by stream, in case datagrams are blocked. A tick.
    stream_fallback: Duration = ms(240),

    // Sessions

    /// A hello is repeated after this long, doubled ten times. Two round trips on a LAN.
    hello_start: Duration = us(200),
    /// A silent peer that shares memory is waiting for a core, and a full host's ranks would keep it waiting if all repeated
    /// themselves. So its hellos and probes are this far apart, like TCP's resends, and until it is reached up to eight times that.
    local_repeat: Duration = ms(200),
    /// A refusal for another version has no check, and may be damage. It is believed once it has gone on this long.
    refused_for: Duration = ms(50),
    /// Anybody can say that a peer has another key, or is gone. The peer gets this long to refute it.
    hearsay_grace: Duration = ms(100),
    /// A silent peer that is waited for is probed at least this often. Only a packet makes its host say that it is gone.
    tick_max: Duration = ms(250),
    /// How long a close waits for a peer where the timeout is otherwise endless.
    close_timeout: Duration = ms(30_000),
    /// All has been delivered before a close is told, so that is given up after this long.
    close_max: Duration = ms(250),
    /// An idle ephemeral peer is probed this often. Ten thousand clients then cost a thousand probes a second.
    keepalive: Duration = ms(10_000),
    /// Its ended session stays this long, to answer a repeated close and to ignore a late hello (TCP's TIME-WAIT).
    time_wait: Duration = ms(1000),

    // Waiting

    /// The application counts as away after this long without a round, and the standby thread looks at most this often.
    standby_tick: Duration = ms(1),
    /// In a virtual machine a tick costs its core 30 µs. So while taking over moves fewer bytes than this, which a peer's
    /// send would not have waited for,
    standby_worth: u64 = 32 * KIB as u64,
    /// the ticks grow apart, up to this. It bounds how late a computing peer answers, far below TCP's least RTO.
    standby_tick_max: Duration = ms(16),
    /// So much of what it reads from the UDP socket does not count: a third of the usual window, so that no sender was held up.
    kept_of_datagrams: u64 = 96 * KIB as u64,
    /// Nor so much from streams, which is the longest body that needs no pull.
    kept_by_streams: u64 = MIB as u64,
    /// After this long away, the ticks stop even where tasks or handlers are served. The application then wakes the thread
    /// on its return, for a system call.
    standby_park_after: Duration = ms(20),
    /// The standby thread spins for this long. In a transfer the next packet is nearer than a wake-up.
    standby_spin: Duration = us(10),
    /// The longest that a send is held for coalescing once its caller has gone, as the API's docs promise.
    hold_timer: Duration = ms(1),
    /// One setting of that timer covers the sends that are held within this long. It must be less.
    hold_timer_period: Duration = us(750),
    /// Behind a packet core, a thread spins for the lock this long. No call holds it as long, unless it is preempted.
    lock_spin: Duration = us(20),
    /// Up to this size, copying a message into a packet core's queue costs less than hearing that the core has it.
    core_copy_max: usize = 4 * KIB,
    /// The most commands in one round of a packet core, so that input and its other endpoints get their turn.
    core_commands: usize = 128,
    /// The most rounds that a future makes to answer many messages at once. They fill a packet or two.
    gather_rounds: u32 = 32,
    /// How long an exit waits for a lock whose holder may never let go. Far longer than a scheduler's time slice.
    exit_lock_patience: Duration = ms(1000),
    /// How often it tries that lock, and looks whether all is delivered. Two round trips on a LAN.
    exit_poll: Duration = us(200),

    // Polling

    /// A ring costs a memory read to poll, but a socket a system call, during which a packet in a ring waits. So sockets
    /// are read at every round only for this long after they were last used,
    sockets_busy: Duration = ms(1),
    /// or once nothing has come for longer than a round trip by raw frames,
    rings_idle: Duration = us(10),
    /// and otherwise this often, which is under `pto_min`.
    sockets_every: Duration = us(60),
    /// Connections are read at every round for this long after they were last used. Small messages follow a large one closely.
    streams_busy: Duration = us(50),
    /// So many rounds in a row may leave the timers for the caller's answer: one each for a header, a body and its end.
    put_off_max: u8 = 3,
    /// From this size on, a second call to read a datagram in place costs less than a copy.
    in_place_min: usize = 40 * KIB,
    /// A way of reading is kept for so many reads that don't suit it, such as the acks in a transfer.
    read_inertia: u8 = 4,
    /// One small datagram in so many is read with its congestion mark, which costs a tenth more.
    marks_sampled: u8 = 16,
    /// From this size on, all are, since that is then under 2% of their cost.
    marks_read_min: usize = 24 * KIB,
    /// How often to look for new peers on this host, and for other rare work. It then takes under 1% of the time.
    chores_every: Duration = us(250),
    /// While rings keep delivering, the clock and all that hangs on it get one round in so many.
    busy_rounds: u32 = 16,
    /// A caller whose rounds are this close together is waiting, not working. An MPI's loop takes about 100 ns.
    spinning: Duration = ns(600),
    /// A round for such a caller looks at shared memory so many times, for about as long as its own loop takes.
    dwell_looks: u32 = 200,
    /// A blocked call spins for this long before it sleeps. Waking takes half of that in a virtual machine, and two ends
    /// that give up sooner keep each other asleep.
    spin: Duration = us(100),
    /// A thread that has found nothing for this long yields once, to learn whether its core is shared.
    yield_every: Duration = us(80),
    /// After a yield that ran another thread, so many more are made without counting switches.
    yields_trusted: u32 = 16,
    /// The core then counts as shared until so many in a row have come straight back, as several do by chance.
    yields_checked: u32 = 32,
    /// A yield that lasts longer has gone to a thread that computes. Linux's shortest time slice (`base_slice_ns`).
    time_slice_min: Duration = us(700),
    /// The longest spin before a yield to such a thread. A tick at 1,000 Hz.
    yield_patience_max: Duration = ms(1),
}
