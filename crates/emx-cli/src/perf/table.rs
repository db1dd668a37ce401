//! The report as text.

use super::report::{LeftOut, Link, Point, Report, Series, figure, size_name};

/// Its heading, and then its cells.
type Column = Vec<String>;

pub fn render(report: &Report) -> String {
    let place = report.host.as_ref().map_or("on one host, over loopback".into(), |host| format!("to {host}"));
    let mut text = format!("emx {} {place}: {}\n", report.version, report.conditions());
    text += "\nLatency in µs, half a round trip: p50 (p99)\n";
    text += &sweep(
        report,
        |point| format!("{} {:>7}", figure(point.latency_p50_us), format!("({})", figure(point.latency_p99_us))),
        |point| (1.0 / point.latency_p50_us, point.latency_link),
    );
    let speed = |point: &Point| (point.messages_per_s, point.stream_link);
    text += "\nBandwidth in MB/s, one way\n";
    text += &sweep(report, |point| figure(point.bandwidth_mb_per_s), speed);
    text += "\nMessage rate in thousands a second, one way\n";
    text += &sweep(report, |point| figure(point.messages_per_s / 1e3), speed);
    text += "\nLogGP, and CPU time of both ends\n";
    text += &costs(report);
    if !report.floors.is_empty() {
        text += "\nFloors: latency in µs of 8 B with no protocol\n";
        text += &floors(report);
    }
    text += "\nA ratio above 1 means that emx is faster than TCP.\n";
    for LeftOut { name, why } in &report.left_out {
        text += &format!("Left out: {name}: {why}.\n");
    }
    text
}

fn sweep(report: &Report, cell: fn(&Point) -> String, speed: fn(&Point) -> (f64, Option<Link>)) -> String {
    let Some((tcp, emx)) = report.series.split_last() else { return String::new() };
    let mut columns = vec![column("size", &tcp.points, |point| size_name(point.size))];
    for series in &report.series {
        columns.push(column(&series.title(), &series.points, cell));
        if series.name == Series::EMX || series.label() != series.name {
            columns.push(column("link", &series.points, |point| speed(point).1.map_or("", Link::name).into()));
        }
    }
    // On one host, only UDP's series takes the way through the kernel that TCP does, and that it would between hosts.
    for series in emx.iter().filter(|series| report.host.is_some() || series.name == Link::Udp.name()) {
        let ratio = |(ours, theirs)| format!("{:.2}×", speed(ours).0 / speed(theirs).0);
        columns.push(column(&format!("{} : TCP", series.label()), series.points.iter().zip(&tcp.points), ratio));
    }
    lay_out(&columns)
}

fn costs(report: &Report) -> String {
    let names =
        ["latency L, µs", "send overhead, µs", "receive overhead, µs", "gap g, µs", "gap G, ns a byte", "CPU, s a GB"];
    let mut columns = vec![column("", names, Into::into)];
    for series @ Series { loggp, cpu_s_per_gb, .. } in &report.series {
        let (send, receive) = (loggp.send_overhead_us, loggp.receive_overhead_us);
        let values = [loggp.latency_us, send, receive, loggp.gap_us, loggp.gap_per_byte_ns, *cpu_s_per_gb];
        columns.push(column(&series.title(), values, |value| format!("{value:.3}")));
    }
    lay_out(&columns)
}

fn floors(report: &Report) -> String {
    let floors = &report.floors;
    lay_out(&[
        column("", floors, |floor| floor.title().into()),
        column("floor", floors, |floor| format!("{:.2}", floor.latency_p50_us)),
        column("emx", floors, |floor| format!("{:.2}", floor.emx_latency_p50_us)),
        column("emx adds", floors, |floor| format!("{:.2}", floor.emx_latency_p50_us - floor.latency_p50_us)),
    ])
}

fn column<T>(heading: &str, rows: impl IntoIterator<Item = T>, cell: impl FnMut(T) -> String) -> Column {
    std::iter::once(heading.into()).chain(rows.into_iter().map(cell)).collect()
}

/// A column without a heading holds the rows' names, and is set to the left.
fn lay_out(columns: &[Column]) -> String {
    let rows: Vec<Vec<String>> =
        (0..columns[0].len()).map(|row| columns.iter().map(|it| it[row].clone()).collect()).collect();
    crate::show::table("  ", columns[0][0].is_empty().into(), &rows)
}

#[cfg(test)]
mod tests {
    use super::super::report::tests::sample;
    use super::*;

    fn squeezed(report: &Report) -> Vec<String> {
        render(report).lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn on_one_host_only_udp_is_set_against_tcp() {
        let lines = squeezed(&sample(None, &["shm", "udp", "tcp"], &[4096]));
        for expected in [
            "size emx shm emx udp TCP udp : TCP",
            "4 KiB 3.00 (5.00) 3.00 (5.00) 6.00 (10.0) 2.00×",
            "4 KiB 4096 4096 1024 4.00×",
            "4 KiB 1000 1000 250 4.00×",
            "bare UDP socket 2.75 3.00 0.25",
            "Left out: raw: it needs CAP_NET_RAW.",
        ] {
            assert!(lines.iter().any(|line| line == expected), "{expected} is not in {lines:#?}");
        }
    }

    #[test]
    fn between_hosts_each_size_names_its_link() {
        let lines = squeezed(&sample(Some("node2"), &["emx", "tcp"], &[8]));
        assert_eq!(lines[3..5], ["size emx link TCP emx : TCP", "8 B 3.00 (5.00) udp 6.00 (10.0) 2.00×"]);
    }
}
