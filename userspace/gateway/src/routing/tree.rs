//! Routes by path segment, so that a look-up costs the same among ten routes or ten thousand.
//!
//! Among that many, what costs is reading memory that is in no cache. So a node is one cache line,
//! the nodes of one path lie side by side, and only a node with several children needs the index.

use std::{borrow::Cow, hash::BuildHasher, num::NonZeroU32};

use edge_limiter_config::{Match, Segment};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::path::decode;

#[derive(Default)]
pub(super) struct Tree {
    /// The root is first.
    nodes: Vec<Node>,
    /// The nodes of literal segments, by parent and label.
    index: HashTable<Child>,
    hasher: RandomState,
}

type Child = NonZeroU32;

#[derive(Default)]
#[repr(align(64))]
struct Node {
    parent: u32,
    label: SmallVec<[u8; 16]>,
    literals: Literals,
    parameter: Option<Child>,
    /// In the order of precedence.
    ends: SmallVec<[End; 2]>,
}

#[derive(Clone, Copy, Default)]
enum Literals {
    #[default]
    None,
    One(Child),
    Several,
}

/// A route whose path ends at a node.
#[derive(Clone, Copy)]
struct End {
    route: u32,
    is_exact: bool,
    /// Whether it also asks for a method, a header or a query.
    has_conditions: bool,
}

pub(super) struct Search<'a, F> {
    pub(super) segments: &'a [Cow<'a, [u8]>],
    pub(super) accepts: &'a F,
    /// Wins over the other routes with the same path.
    pub(super) preferred: Option<usize>,
}

impl Tree {
    pub(super) fn add(&mut self, rule: &Match, is_lenient: bool, route: usize) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let final_slash =
            (rule.path.trailing_slash && !is_lenient).then(|| Segment::Literal(String::new()));
        let segments = rule.path.segments.iter().chain(&final_slash);
        let last = segments.fold(0, |parent, segment| match segment {
            Segment::Parameter(_) => self.add_parameter(parent).get(),
            Segment::Literal(text) if is_lenient => {
                self.add_literal(parent, &decode(text).to_ascii_lowercase()).get()
            }
            Segment::Literal(text) => self.add_literal(parent, &decode(text)).get(),
        });
        let has_conditions =
            !(rule.methods.is_empty() && rule.headers.is_empty() && rule.query.is_empty());
        let end = End { route: route as u32, is_exact: rule.path.is_exact, has_conditions };
        self.nodes[last as usize].ends.push(end);
    }

    fn add_parameter(&mut self, parent: u32) -> Child {
        let child = self.node(parent).parameter.unwrap_or_else(|| self.push(parent, b""));
        *self.nodes[parent as usize].parameter.insert(child)
    }

    fn add_literal(&mut self, parent: u32, label: &[u8]) -> Child {
        if let Some(known) = self.literal(parent, label) {
            return known;
        }
        let child = self.push(parent, label);
        let Self { nodes, index, hasher } = self;
        let hash = |child: &Child| {
            let node = &nodes[child.get() as usize];
            hasher.hash_one((node.parent, &node.label[..]))
        };
        index.insert_unique(hash(&child), child, hash);
        let literals = &mut nodes[parent as usize].literals;
        *literals = match literals {
            Literals::None => Literals::One(child),
            _ => Literals::Several,
        };
        child
    }

    fn push(&mut self, parent: u32, label: &[u8]) -> Child {
        self.nodes.push(Node { parent, label: label.into(), ..Node::default() });
        Child::MIN.saturating_add(self.nodes.len() as u32 - 2)
    }

    fn node(&self, position: u32) -> &Node {
        &self.nodes[position as usize]
    }

    fn literal(&self, parent: u32, label: &[u8]) -> Option<Child> {
        let is_it = |child: &Child| {
            let node = self.node(child.get());
            node.parent == parent && *node.label == *label
        };
        match self.node(parent).literals {
            Literals::None => None,
            Literals::One(only) => Some(only).filter(is_it),
            Literals::Several => {
                self.index.find(self.hasher.hash_one((parent, label)), is_it).copied()
            }
        }
    }
}

impl<F: Fn(usize) -> bool> Search<'_, F> {
    /// A whole path wins over a prefix, a longer prefix over a shorter, and a literal over a parameter.
    pub(super) fn best_in(&self, tree: &Tree) -> Option<usize> {
        if tree.nodes.is_empty() {
            return None;
        }
        let mut longest_prefix = None;
        self.exact_below(tree, 0, 0, &mut longest_prefix).or(longest_prefix.map(|(_, route)| route))
    }

    fn exact_below(
        &self,
        tree: &Tree,
        position: u32,
        depth: usize,
        longest_prefix: &mut Option<(usize, usize)>,
    ) -> Option<usize> {
        let node = tree.node(position);
        if longest_prefix.is_none_or(|(length, _)| length < depth)
            && let Some(route) = self.first_of(node, false)
        {
            *longest_prefix = Some((depth, route));
        }
        let Some(segment) = self.segments.get(depth) else { return self.first_of(node, true) };
        [tree.literal(position, segment), node.parameter.filter(|_| !segment.is_empty())]
            .into_iter()
            .flatten()
            .find_map(|child| self.exact_below(tree, child.get(), depth + 1, longest_prefix))
    }

    fn first_of(&self, node: &Node, is_exact: bool) -> Option<usize> {
        let ends = || node.ends.iter().filter(|end| end.is_exact == is_exact);
        let preferred = ends().find(|end| Some(end.route as usize) == self.preferred);
        let accepts = |end: &&End| !end.has_conditions || (self.accepts)(end.route as usize);
        preferred.or_else(|| ends().find(accepts)).map(|end| end.route as usize)
    }
}

const _: () = assert!(size_of::<Node>() == 64);
