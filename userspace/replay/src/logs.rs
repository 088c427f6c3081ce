//! Reads several logs as one, in the order of time.

use std::{
    cell::Cell,
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use edge_limiter_config::Lines;
use edge_limiter_limits::Moment;
use flate2::bufread::MultiGzDecoder;
use slab::Slab;

use crate::{
    Error, Unreadable,
    callers::Callers,
    line::Parser,
    request::{Reader, Request},
};

/// A line is written when its request ends, so it may come this many lines after its turn.
const LOOKAHEAD: usize = 100_000;
const LONGEST_LINE: usize = 256 << 10;
const EXAMPLES: usize = 5;
const BUFFER_BYTES: usize = 128 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

pub(crate) struct Logs<'a> {
    open: Vec<Log<'a>>,
    pub(crate) reader: Reader<'a>,
    /// Each waiting request's time, its place among the lines, and its place in `waiting`.
    turns: BinaryHeap<Reverse<(Moment, u64, usize)>>,
    waiting: Slab<Request>,
    bytes_read: Rc<Cell<u64>>,
    progress: &'a mut dyn FnMut(u64),
    pub(crate) totals: Totals,
}

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) readable: u64,
    pub(crate) skipped: u64,
    pub(crate) coarse: u64,
    pub(crate) unreadable: u64,
    pub(crate) examples: Vec<Unreadable>,
}

struct Log<'a> {
    path: &'a Path,
    lines: Lines<Box<dyn BufRead>>,
    parser: Parser,
    line: u64,
    /// The time of its last line.
    reached: Moment,
}

struct Counting<R>(R, Rc<Cell<u64>>);

impl<'a> Logs<'a> {
    pub(crate) fn open(
        paths: &'a [PathBuf],
        reader: Reader<'a>,
        progress: &'a mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let bytes_read = Rc::default();
        let open = paths.iter().map(|path| {
            Log::open(path, &bytes_read)
                .map_err(|source| Error::Read { path: path.clone(), source })
        });
        Ok(Self {
            open: open.collect::<Result<_, _>>()?,
            reader,
            turns: BinaryHeap::new(),
            waiting: Slab::new(),
            bytes_read,
            progress,
            totals: Totals::default(),
        })
    }

    pub(crate) fn callers(&self) -> &Callers {
        &self.reader.callers
    }

    pub(crate) fn next_in_time(&mut self) -> Result<Option<Request>, Error> {
        while self.turns.len() < LOOKAHEAD
            && let Some(furthest_behind) =
                (0..self.open.len()).min_by_key(|&index| self.open[index].reached)
        {
            let log = &mut self.open[furthest_behind];
            match log
                .advance()
                .map_err(|source| Error::Read { path: log.path.to_owned(), source })?
            {
                true => self.take_line(furthest_behind),
                false => drop(self.open.remove(furthest_behind)),
            }
        }
        Ok(self.turns.pop().map(|Reverse((_, _, place))| self.waiting.remove(place)))
    }

    fn take_line(&mut self, index: usize) {
        let (log, totals) = (&mut self.open[index], &mut self.totals);
        if log.line.is_multiple_of(4096) {
            (self.progress)(self.bytes_read.get());
        }
        let bytes = log.lines.line();
        // The strict reading is several times quicker.
        let text =
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return;
        }
        let Some((peer, line)) = log.parser.parse(text) else {
            totals.unreadable += 1;
            let example = || Unreadable {
                file: log.path.to_owned(),
                line: log.line,
                text: text.chars().take(200).collect(),
            };
            totals.examples.extend((totals.examples.len() < EXAMPLES).then(example));
            return;
        };
        log.reached = line.at;
        totals.readable += 1;
        totals.coarse += u64::from(line.is_coarse);
        match self.reader.read(peer, &line) {
            Some(request) => self.turns.push(Reverse((
                request.at,
                totals.readable,
                self.waiting.insert(request),
            ))),
            None => totals.skipped += 1,
        }
    }
}

impl<'a> Log<'a> {
    fn open(path: &'a Path, bytes_read: &Rc<Cell<u64>>) -> io::Result<Self> {
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut raw = BufReader::with_capacity(BUFFER_BYTES, Counting(file, bytes_read.clone()));
        let input: Box<dyn BufRead> = match raw.fill_buf()?.starts_with(GZIP) {
            true => Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(raw))),
            false => Box::new(raw),
        };
        Ok(Self {
            path,
            lines: Lines::new(input, LONGEST_LINE),
            parser: Parser::default(),
            line: 0,
            reached: Moment::default(),
        })
    }

    /// Reads the next line, or its start if it is too long. Returns whether there was one.
    fn advance(&mut self) -> io::Result<bool> {
        self.line += 1;
        self.lines.advance()
    }
}

impl<R: Read> Read for Counting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| self.1.update(|total| total + length as u64))
    }
}
