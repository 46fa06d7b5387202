use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::KvCache;
use crate::Size;
use crate::backend::Backend;

/// What sequences should take, and what they do. A page that they share counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KvUsage {
    /// The bytes of their keys and values, within the window.
    pub needed: usize,
    /// The bytes of their pages.
    pub held: usize,
    /// The part of `held` that more than one sequence refers to.
    pub shared: usize,
    /// How many pages that is.
    pub pages: usize,
}

impl<B: Backend> KvCache<B> {
    /// This sequence's memory.
    pub fn usage(&self) -> KvUsage {
        Self::usage_of([self])
    }

    /// The memory of several sequences together.
    pub fn usage_of<'a>(sequences: impl IntoIterator<Item = &'a Self>) -> KvUsage {
        let (mut usage, mut needed_of_page) = (KvUsage::default(), HashMap::new());
        for cache @ Self { layout, .. } in sequences {
            let mut needed = vec![0; cache.pages.len()];
            for &end in &cache.ends {
                let seen = layout.shape.first_seen_from(end.saturating_sub(1)).max(cache.start);
                for (page, part) in layout.split(seen..end) {
                    needed[page - layout.page_of(cache.start)] += 2 * part.len() * layout.row;
                }
            }
            for (page, needed) in cache.pages.iter().zip(needed) {
                let most = needed_of_page.entry(Arc::as_ptr(page)).or_insert_with(|| {
                    usage.held += layout.page;
                    usage.shared += if Arc::strong_count(page) > 1 { layout.page } else { 0 };
                    0
                });
                *most = needed.max(*most);
            }
        }
        KvUsage { needed: needed_of_page.values().sum(), pages: needed_of_page.len(), ..usage }
    }
}

impl fmt::Display for KvUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [needed, held, shared] = [self.needed, self.held, self.shared].map(Size);
        write!(f, "{needed} needed, {held} held in {} pages, {shared} of it shared", self.pages)
    }
}
