//! Small traces for tests, written as text.

use std::path::Path;

use crate::diagnostic::Position;
use crate::trace::places::SiteTable;
use crate::trace::timeline::{RecordedCall, RecordedEvent, RecordedKind, TimelineBuilder};
use crate::trace::{RecordedCommunicator, Trace};
use crate::traffic::{CollectiveKind, Frame, WorldRank};

/// A call path in `a.c`, from words such as `main:12`.
pub fn frames(path: &str) -> Vec<Frame> {
    let frame = |word: &str| {
        let (function, line) = word.split_once(':').unwrap();
        let position = Some(Position::line_of(Path::new("a.c"), line.parse().unwrap()));
        Frame { function: function.into(), position, instruction: None }
    };
    path.split_whitespace().map(frame).collect()
}

/// One text for each rank: calls between semicolons, each `VERB [PEER] [KEY=VALUE...]`. A peer of `?` is unknown.
/// The keys are `tag`, `bytes`, `buffer`, `line`, `name` and `at=START..END`. `wait` completes every request.
pub fn trace(ranks: &[impl AsRef<str>]) -> Trace {
    let mut sites = SiteTable::default();
    let timelines = ranks.iter().map(|text| {
        let (mut builder, mut now) = (TimelineBuilder::default(), 0);
        for (text, handle) in text.as_ref().split(';').filter(|text| !text.trim().is_empty()).zip(0..) {
            let words: Vec<&str> = text.split_whitespace().collect();
            let value = |key: &str| words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
            let number = |key, default: u64| value(key).map_or(default, |value| value.parse().unwrap());
            let times = value("at").and_then(|at| at.split_once(".."));
            let (start, end) =
                times.map_or((now + 1, now + 2), |(from, to)| (from.parse().unwrap(), to.parse().unwrap()));
            now = end;
            let name = format!("MPI_{}{}", words[0][..1].to_uppercase(), &words[0][1..]);
            let site = sites.intern(value("name").unwrap_or(&name), frames(&format!("main:{}", number("line", 1))));
            let call = RecordedCall { site, thread: 0, start, end };
            let kind = match words[0].trim_start_matches('i') {
                "send" => RecordedKind::Send,
                "recv" => RecordedKind::Receive,
                "probe" => RecordedKind::Probe,
                "barrier" => RecordedKind::Collective(CollectiveKind::Barrier),
                _ => {
                    builder.pending().into_iter().for_each(|handle| _ = builder.complete(handle, call));
                    continue;
                }
            };
            let peer = words.get(1).and_then(|peer| peer.parse().ok()).map(WorldRank);
            let mut event = RecordedEvent::new(call, kind).on(0).with(
                peer,
                Some(number("tag", 0) as i32),
                Some(number("bytes", 8)),
            );
            event.buffer = number("buffer", 0) as u16;
            builder.push(event, words[0].starts_with('i').then_some(handle));
        }
        builder.finish(0, 0, now)
    });
    let timelines = timelines.collect();
    let world =
        RecordedCommunicator { members: (0..ranks.len() as u32).map(WorldRank).collect(), remote: None, context: 0 };
    Trace { timelines, sites: sites.into_sites(), communicators: vec![world], ..Trace::default() }
}
