//! Which files make up a log. Replacing this one small file is what makes any change of that set atomic.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::segment::{Outline, Segment};
use crate::env::Disk;
use crate::stored::{self, damage};
use crate::types::{LogIndex, Offset, Term, UNREACHED};

const FILE_NAME: &str = "manifest";

/// Invariant: there is at least one segment, and each starts where the one before ends. Only the last is written.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest<S = Arc<Segment>> {
    pub(super) segments: Vec<S>,
    /// Entries up to here may be missing. The checkpoint covers them.
    pub(super) floor: Option<(Term, LogIndex)>,
    /// Below it no key occurs twice, and no record is aborted.
    pub(super) clean_end: Offset,
    /// Names the checkpoint, so that one from another replica takes effect together with its segments.
    pub(super) checkpoint_id: u64,
}

type Listed = (u64, Outline);

impl<S> Manifest<S> {
    fn map<T>(&self, convert: impl FnMut(&S) -> T) -> Manifest<T> {
        let Self { floor, clean_end, checkpoint_id, .. } = *self;
        Manifest { segments: self.segments.iter().map(convert).collect(), floor, clean_end, checkpoint_id }
    }
}

impl Manifest<Listed> {
    fn is_sound(&self) -> bool {
        let is_continued = |(_, before): &Listed, (_, after): &Listed| {
            let (end, start) = (before.extent.end, after.extent.start);
            (end.index, end.offset) == (start.index, start.offset)
        };
        self.segments.iter().all(|(id, outline)| *id < UNREACHED && outline.is_sound())
            && self.segments.is_sorted_by(is_continued)
            && self.checkpoint_id.max(self.floor.map_or(0, |(term, _)| term.0)) < UNREACHED
    }
}

impl Manifest {
    pub(super) fn of(segments: Vec<Arc<Segment>>) -> Self {
        Self { segments, floor: None, clean_end: Offset(0), checkpoint_id: 0 }
    }

    pub(super) fn path(folder: &Path) -> PathBuf {
        folder.join(FILE_NAME)
    }

    pub(super) fn load(disk: &dyn Disk, folder: &Path) -> io::Result<Option<Self>> {
        match stored::load::<Manifest<Listed>>(disk, &Self::path(folder))? {
            Some(listed) if listed.segments.is_empty() => Err(damage(folder.display(), "its manifest is empty")),
            Some(listed) if !listed.is_sound() => Err(damage(folder.display(), "its manifest contradicts itself")),
            listed => Ok(listed.map(|it| it.map(|(id, outline)| Segment::new(folder, *id, outline.clone())))),
        }
    }

    pub(super) fn listed(&self) -> Manifest<Listed> {
        self.map(|segment| (segment.id, segment.outline.lock().without_marks()))
    }

    pub(super) fn active(&self) -> &Arc<Segment> {
        self.segments.last().expect("a log has a segment")
    }

    pub(super) fn sealed(&self) -> &[Arc<Segment>] {
        &self.segments[..self.segments.len() - 1]
    }

    pub(super) fn checkpoint_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.checkpoint", self.checkpoint_id))
    }
}
