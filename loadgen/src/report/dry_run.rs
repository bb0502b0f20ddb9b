//! What `--dry-run` prints.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::words::{counted, decimal, grouped};
use crate::forecast::{Calls, Forecast};
use crate::scenario::Scenario;

pub struct DryRun<'a> {
    pub name: &'a str,
    /// The servers, in words.
    pub aim: &'a str,
    pub scenario: &'a Scenario,
    pub forecast: &'a Forecast,
}

impl Display for DryRun<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, aim, scenario, forecast } = self;
        writeln!(f, "DRY RUN  {name} on {aim}. Nothing was sent; these figures are predictions.\n")?;
        let mut line = |title: &str, text: String| writeln!(f, "{title:<13}{text}");
        line(
            "Time",
            format!(
                "{} of warm-up, {} measured, up to {} of drain",
                scenario.warmup, scenario.duration, scenario.drain
            ),
        )?;
        line(
            "Configs",
            format!(
                "{}, {} in all, in a group of the run's own",
                counted(forecast.keys, "key"),
                ByteSize(forecast.stored_bytes)
            ),
        )?;
        line(
            "Connections",
            format!(
                "{}, with {}",
                grouped(forecast.connections),
                counted(forecast.subscriptions, "subscription")
            ),
        )?;
        for (name, fleet) in &scenario.clients {
            line(
                "",
                format!(
                    "{name}: {} like {}, connecting at {} a second",
                    counted(fleet.count.into(), "client"),
                    fleet.sdk.word(),
                    decimal(fleet.connects_per_second())
                ),
            )?;
        }
        for (title, Calls { planned, peak_per_s, burst }) in
            [("Publishes", forecast.publish), ("Reads", forecast.read)]
        {
            if planned == 0 {
                continue;
            }
            let bursts = if burst > 0 { format!(" and {} at once", grouped(burst)) } else { String::new() };
            line(title, format!("{}, up to {} a second{bursts}", grouped(planned), decimal(peak_per_s)))?;
        }
        let (writes, reads) =
            (counted(forecast.untimed_writes, "write"), counted(forecast.untimed_reads, "read"));
        line("Untimed", format!("about {writes} and {reads} to store, roll out, check and remove the keys"))?;
        line(
            "Deliveries",
            format!(
                "about {} if none merge, up to {} a second",
                grouped(forecast.deliveries),
                decimal(forecast.peak_deliveries_per_s)
            ),
        )?;
        line("Content", format!("about {} served", ByteSize(forecast.served_bytes)))?;
        for (name, fault) in &scenario.faults {
            line(
                "Fault",
                format!("{name}: {} at {} {}", fault.kind.word(), fault.at, fault.command.join(" "))
                    .trim_end()
                    .to_owned(),
            )?;
        }
        let limits = [
            scenario.abort.errors.map(|limit| format!("past {}", counted(limit, "error"))),
            scenario.abort.latency.map(|limit| format!("when a call or a push takes over {limit}")),
        ];
        let limits = limits.into_iter().flatten().reduce(|first, second| format!("{first}, or {second}"));
        line(
            "Aborts",
            limits.unwrap_or_else(|| {
                "never; for a shared server, add --set abort.errors=10 --set abort.latency=5s".to_owned()
            }),
        )
    }
}
