//! Routes by path segment, so that a look-up costs the same among ten routes or ten thousand.

use std::borrow::Cow;

use edge_limiter_config::{PathPattern, Segment};
use foldhash::HashMap;

use super::path::decode;

/// Each list of routes is in the order of precedence.
#[derive(Default)]
pub(super) struct Node {
    literals: HashMap<Box<[u8]>, Node>,
    parameter: Option<Box<Node>>,
    exact: Vec<usize>,
    prefixes: Vec<usize>,
}

pub(super) struct Search<'a, F> {
    pub(super) segments: &'a [Cow<'a, [u8]>],
    pub(super) accepts: &'a F,
    /// Wins over the other routes with the same path.
    pub(super) preferred: Option<usize>,
}

impl Node {
    pub(super) fn add(&mut self, pattern: &PathPattern, is_lenient: bool, route: usize) {
        let final_slash =
            (pattern.trailing_slash && !is_lenient).then(|| Segment::Literal(String::new()));
        let node =
            pattern.segments.iter().chain(&final_slash).fold(self, |node, segment| match segment {
                Segment::Parameter(_) => node.parameter.get_or_insert_default(),
                Segment::Literal(text) if is_lenient => {
                    node.literals.entry(decode(text).to_ascii_lowercase().into()).or_default()
                }
                Segment::Literal(text) => node.literals.entry(decode(text).into()).or_default(),
            });
        if pattern.is_exact { &mut node.exact } else { &mut node.prefixes }.push(route);
    }
}

impl<F: Fn(usize) -> bool> Search<'_, F> {
    /// A whole path wins over a prefix, a longer prefix over a shorter, and a literal over a parameter.
    pub(super) fn best_in(&self, root: &Node) -> Option<usize> {
        let mut longest_prefix = None;
        self.exact_below(root, 0, &mut longest_prefix).or(longest_prefix.map(|(_, route)| route))
    }

    fn exact_below(
        &self,
        node: &Node,
        depth: usize,
        longest_prefix: &mut Option<(usize, usize)>,
    ) -> Option<usize> {
        if longest_prefix.is_none_or(|(length, _)| length < depth)
            && let Some(route) = self.first_of(&node.prefixes)
        {
            *longest_prefix = Some((depth, route));
        }
        let Some(segment) = self.segments.get(depth) else { return self.first_of(&node.exact) };
        let children = [
            node.literals.get(&**segment),
            node.parameter.as_deref().filter(|_| !segment.is_empty()),
        ];
        children
            .into_iter()
            .flatten()
            .find_map(|child| self.exact_below(child, depth + 1, longest_prefix))
    }

    fn first_of(&self, routes: &[usize]) -> Option<usize> {
        let preferred = self.preferred.filter(|route| routes.contains(route));
        preferred.or_else(|| routes.iter().copied().find(|&route| (self.accepts)(route)))
    }
}
