//! Lists that come a page at a time.

use std::collections::HashSet;
use std::marker::PhantomData;

use hostler_model::provider::{CloudError, CloudResult, Filter, Instance, Page};
use hostler_model::storage::CloudVolume;

use super::{Cloud, Kind};

const MAX_LIST_PAGES: usize = 20_000;
const MAX_LISTED: usize = 2_000_000;

/// What carries a mark and a nonce: an instance, or a volume.
pub trait Listed: Sized + Send + 'static {
    fn id(&self) -> &str;
    fn nonce(&self) -> &str;
    fn page(
        cloud: &Cloud,
        filter: &Filter,
        token: Option<&str>,
    ) -> impl Future<Output = CloudResult<Page<Vec<Self>>>> + Send;
}

impl Listed for Instance {
    fn id(&self) -> &str {
        &self.id
    }

    fn nonce(&self) -> &str {
        &self.nonce
    }

    async fn page(
        cloud: &Cloud,
        filter: &Filter,
        token: Option<&str>,
    ) -> CloudResult<Page<Vec<Self>>> {
        cloud.call("list-instances", Kind::Read, || cloud.provider.list(filter, token)).await
    }
}

impl Listed for CloudVolume {
    fn id(&self) -> &str {
        &self.id
    }

    fn nonce(&self) -> &str {
        &self.nonce
    }

    async fn page(
        cloud: &Cloud,
        filter: &Filter,
        token: Option<&str>,
    ) -> CloudResult<Page<Vec<Self>>> {
        let storage = cloud.storage()?;
        cloud.call("list-volumes", Kind::Read, || storage.list_volumes(filter, token)).await
    }
}

pub struct Listing<'a, T> {
    cloud: &'a Cloud,
    filter: Filter,
    pages: Pages,
    listed: usize,
    of: PhantomData<fn() -> T>,
}

impl<'a, T: Listed> Listing<'a, T> {
    pub(super) fn new(cloud: &'a Cloud, filter: Filter) -> Self {
        Self { cloud, filter, pages: Pages::new(MAX_LIST_PAGES), listed: 0, of: PhantomData }
    }

    pub async fn next(&mut self) -> CloudResult<Option<Vec<T>>> {
        let Some(token) = self.pages.token() else { return Ok(None) };
        let page = T::page(self.cloud, &self.filter, token).await?;
        self.listed += page.content.len();
        if self.listed > MAX_LISTED {
            return Err(endless());
        }
        self.pages.turn(page).map(Some)
    }
}

/// Follows page tokens, and refuses to follow them for ever.
pub(super) struct Pages {
    /// None at the end.
    token: Option<Option<String>>,
    followed: HashSet<String>,
    most: usize,
}

impl Pages {
    pub(super) fn new(most: usize) -> Self {
        Self { token: Some(None), followed: HashSet::new(), most }
    }

    pub(super) fn token(&self) -> Option<Option<&str>> {
        self.token.as_ref().map(Option::as_deref)
    }

    pub(super) fn turn<T>(&mut self, page: Page<T>) -> CloudResult<T> {
        if let Some(next) = &page.next
            && (!self.followed.insert(hostler_model::text::digest(next))
                || self.followed.len() >= self.most)
        {
            return Err(endless());
        }
        self.token = page.next.map(Some);
        Ok(page.content)
    }
}

fn endless() -> CloudError {
    CloudError::uncertain("the provider's pages do not end")
}
