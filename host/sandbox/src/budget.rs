//! Limits that span an environment's calls, where a limit on each call would not be enough.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Debug, Write};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use hostler_model::provider::{CloudResult, Page};
use hostler_model::text::digest;

use crate::convert::broken;
use crate::limits;

/// Far more lists than an environment has under way at once.
const REMEMBERED_PAGES: usize = 1024;

/// The size so far of each list that the host gathers whole, by the digest of its next token.
#[derive(Default)]
pub struct Gathered(Mutex<VecDeque<(String, usize)>>);

struct Length(usize);

impl Write for Length {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text.len();
        Ok(())
    }
}

impl Gathered {
    /// Passes on the page that `token` led to, unless its list has grown too large.
    pub fn add<T: Debug>(&self, token: Option<&str>, page: Page<T>) -> CloudResult<Page<T>> {
        // Its length as text stands for its size, whatever its type.
        let mut length = Length(0);
        _ = write!(length, "{:?}", page.content);
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let before = token.map(digest).and_then(|token| known.iter().find(|one| one.0 == token));
        let size = before.map_or(0, |(_, size)| *size) + length.0;
        if size > limits::GATHERED_BYTES {
            let most = limits::GATHERED_BYTES >> 20;
            return Err(broken(&format!("pages that add up to over {most} MiB")));
        }
        if let Some(next) = &page.next {
            known.push_front((digest(next), size));
            known.truncate(REMEMBERED_PAGES);
        }
        Ok(page)
    }
}

/// An environment has one quota, however many times its provider is bound.
#[derive(Default)]
pub struct LogQuotas(Mutex<HashMap<String, Weak<LogQuota>>>);

impl LogQuotas {
    pub fn of(&self, environment: &str) -> Arc<LogQuota> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(environment).and_then(Weak::upgrade).unwrap_or_else(|| {
            let quota = Arc::default();
            all.retain(|_, quota| quota.strong_count() > 0);
            all.insert(environment.into(), Arc::downgrade(&quota));
            quota
        })
    }
}

/// When the present period began, and the lines offered since.
#[derive(Default)]
pub struct LogQuota(Mutex<Option<(Instant, usize)>>);

impl LogQuota {
    /// How many of these lines may be logged, and whether they are the first to be over the quota.
    pub fn take(&self, lines: usize, now: Instant) -> (usize, bool) {
        let mut period = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        period.take_if(|(began, _)| now.duration_since(*began) >= limits::LOG_PERIOD);
        let (_, offered) = period.get_or_insert((now, 0));
        let room = limits::LOG_LINES_IN_PERIOD.checked_sub(*offered);
        *offered += lines;
        (room.unwrap_or(0).min(lines), room.is_some_and(|room| room < lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_quota_runs_out_once_and_comes_back() {
        let (quota, start) = (LogQuota::default(), Instant::now());
        assert_eq!(quota.take(limits::LOG_LINES_IN_PERIOD - 1, start), (999, false));
        assert_eq!(quota.take(5, start), (1, true));
        assert_eq!(quota.take(5, start), (0, false));
        assert_eq!(quota.take(5, start + limits::LOG_PERIOD), (5, false));
    }
}
