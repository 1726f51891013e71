//! Writes a trace as a timeline in Chrome's JSON format, which Perfetto opens.
//!
//! A rank is a process. Its calls are slices, with the time lost nested inside, and messages are arrows between them.
//! Slices on a track must nest and pending requests do not, so those are asynchronous events.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::Trace;
use super::matching::{EventId, MessageMatching};
use super::patterns::{self, waits};
use super::places::Places;
use super::timeline::{Nanoseconds, RecordedEvent, RecordedKind};

struct PerfettoWriter<'a> {
    out: &'a mut dyn Write,
    origin: Nanoseconds,
    is_empty: bool,
}

impl PerfettoWriter<'_> {
    fn write(&mut self, entry: &Value) -> io::Result<()> {
        self.out.write_all(if std::mem::take(&mut self.is_empty) { b"\n" } else { b",\n" })?;
        Ok(serde_json::to_writer(&mut self.out, entry)?)
    }

    /// Writes `entry` on the event's thread. Thread 0 is Perfetto's idle task, so ids count from 1.
    fn at(&mut self, rank: usize, event: &RecordedEvent, time: Nanoseconds, mut entry: Value) -> io::Result<()> {
        entry["pid"] = (rank + 1).into();
        entry["tid"] = (rank * 256 + usize::from(event.thread) + 1).into();
        entry["ts"] = microseconds(time - self.origin).into();
        self.write(&entry)
    }
}

fn microseconds(time: Nanoseconds) -> f64 {
    time as f64 / 1e3
}

fn details(event: &RecordedEvent) -> Value {
    json!({"peer": event.peer(), "tag": event.tag(), "bytes": event.bytes()})
}

pub fn write(trace: &Trace, wrappers: &[String], out: &mut dyn Write) -> io::Result<()> {
    let (matching, places) = (MessageMatching::new(trace), Places::new(&trace.sites, wrappers));
    let mut lost = FxHashMap::default();
    waits::each_wait(trace, &matching, |wait| _ = lost.insert(wait.at, wait));
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut writer = PerfettoWriter { out, origin: trace.span().start, is_empty: true };
    for (rank, timeline) in trace.timelines.iter().enumerate() {
        writer.write(
            &json!({"ph": "M", "name": "process_name", "pid": rank + 1, "args": {"name": format!("rank {rank}")}}),
        )?;
        writer
            .write(&json!({"ph": "M", "name": "process_sort_index", "pid": rank + 1, "args": {"sort_index": rank}}))?;
        for (first, events) in timeline.calls() {
            let (call, place) = (&events[0], places.of(events[0].site));
            let mut arguments =
                if call.kind == RecordedKind::Complete { json!({"requests": events.len()}) } else { details(call) };
            arguments["site"] = place.to_string().into();
            let length = microseconds(call.end - call.start);
            let slice = json!({"ph": "X", "cat": "call", "name": place.operation, "dur": length, "args": arguments});
            writer.at(rank, call, call.start, slice)?;
            for id in (first..first + events.len()).map(|index| EventId { rank, index }) {
                if let Some(wait) = lost.get(&id) {
                    let (name, length) = (patterns::PatternKind::from(wait.cause).title(), microseconds(wait.lost));
                    let arguments =
                        json!({"rank": wait.awaited.rank, "site": places.of(trace[wait.awaited].site).to_string()});
                    let slice = json!({"ph": "X", "cat": "wait", "name": name, "dur": length, "args": arguments});
                    writer.at(rank, call, call.start, slice)?;
                }
                write_ties(&mut writer, trace, &matching, id)?;
            }
        }
    }
    writer.out.write_all(b"\n]}\n")
}

/// An operation's pending request, and for a send the arrow to the call that finishes its receive.
fn write_ties(writer: &mut PerfettoWriter, trace: &Trace, matching: &MessageMatching, id: EventId) -> io::Result<()> {
    let (event, number) = (&trace[id], format!("{:#x}", (id.rank as u64) << 32 | id.index as u64));
    let finish = |id: EventId| Some(EventId { index: trace.timelines[id.rank].finish_of(id.index)?, ..id });
    if let Some(end) = finish(id).filter(|end| end.index > id.index) {
        let name = &*trace.sites[event.site].operation;
        let mark = |phase| json!({"ph": phase, "cat": "request", "name": name, "id2": {"local": number}, "args": details(event)});
        writer.at(id.rank, event, event.start, mark("b"))?;
        writer.at(id.rank, event, trace[end].end, mark("e"))?;
    }
    if let Some(arrival) =
        Some(id).filter(|_| event.kind == RecordedKind::Send).and_then(|id| finish(matching.partner(id)?))
    {
        let mark = |phase| json!({"ph": phase, "cat": "message", "name": "message", "id": number, "bp": "e"});
        // An arrow binds to the slice around its end, and a slice does not include its last instant.
        let received = &trace[arrival];
        writer.at(id.rank, event, event.start, mark("s"))?;
        writer.at(arrival.rank, received, (received.end - 1).max(received.start), mark("f"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    #[test]
    fn calls_are_slices_requests_are_asynchronous_and_messages_are_arrows() {
        let mut text = Vec::new();
        write(&trace(&["irecv 1 at=0..1000; wait at=2000..9000", "send 0 at=5000..6000"]), &[], &mut text).unwrap();
        let timeline: Value = serde_json::from_slice(&text).unwrap();
        let entries = timeline["traceEvents"].as_array().unwrap().iter().filter(|entry| entry["ph"] != "M");
        let line = |it: &Value| {
            format!("{} {} {} {} {}", it["ph"], it["name"], it["pid"], it["ts"], it["dur"]).replace('"', "")
        };
        assert_eq!(
            entries.map(line).collect::<Vec<_>>(),
            [
                "X MPI_Irecv 1 0.0 1.0",
                "b MPI_Irecv 1 0.0 null",
                "e MPI_Irecv 1 9.0 null",
                "X MPI_Wait 1 2.0 7.0",
                "X late sender 1 2.0 3.0",
                "X MPI_Send 2 5.0 1.0",
                "s message 2 5.0 null",
                "f message 1 8.999 null",
            ]
        );
    }
}
