use std::sync::Arc;

use super::subscriptions::Manager;
use crate::{
    gateway::{
        access::Named,
        error::{Error, Result},
        exit::Disclosed,
    },
    model::{
        dead_letter::{Action, Causes, DeadLetter, Paging, Search, Sight},
        subscription::Address,
        text::excerpt,
    },
    policy::{
        self,
        Action::{Administer, Consume, Operate},
        Caller, Rbac, Target,
    },
};

const AUDITED_LETTERS: usize = 1000;

impl Manager {
    /// One page, and whether more follow.
    pub async fn dead_letters(
        &self,
        caller: &Caller,
        named: Named<'_>,
        search: &Search,
        paging: Paging,
    ) -> Result<(Vec<DeadLetter<Disclosed>>, bool)> {
        let address = self.catalog.authorize(caller, named, Operate, "list dead letters").await?;
        let search = self.within_rights(caller, &address, search.clone(), false).await?;
        let _turn = self.searches.take(&caller.account()).await;
        self.page(caller, &address, &search, paging).await
    }

    pub async fn dead_letter_causes(
        &self,
        caller: &Caller,
        named: Named<'_>,
        search: Search,
    ) -> Result<Causes> {
        let address = self.catalog.authorize(caller, named, Operate, "sum up dead letters").await?;
        let search = self.within_rights(caller, &address, search, true).await?;
        let _turn = self.searches.take(&caller.account()).await;
        Ok(self.broker.causes(&address, &search).await?)
    }

    /// The first of those that have yet to be copied, as their subscription's owner may have them.
    pub async fn dead_letters_to_export(
        &self,
        address: &Address,
    ) -> Result<(Vec<DeadLetter<Disclosed>>, bool)> {
        let owner = Caller::owning(&self.catalog.rbac(), &address.system);
        let search =
            Search { only_to_export: true, sight: self.sight_of_types(address), ..Search::default() };
        self.page(&owner, address, &search, Paging { after: Default::default(), limit: 100 }).await
    }

    async fn page(
        &self,
        reader: &Caller,
        address: &Address,
        search: &Search,
        paging: Paging,
    ) -> Result<(Vec<DeadLetter<Disclosed>>, bool)> {
        self.broker.check_current().await?;
        let reading = self.broker.reading();
        let (letters, more) = self.broker.dead_letters(address, search, paging).await?;
        Ok((self.exit.disclose_letters(reader, (address, reading), letters).await?, more))
    }

    /// Redrives or discards the dead letters that match, and returns how many. A dry run only counts them.
    /// Any other finishes even if the caller gives up waiting.
    pub async fn act_on_dead_letters(
        self: &Arc<Self>,
        caller: &Caller,
        named: Named<'_>,
        search: Search,
        action: Action,
        is_dry_run: bool,
    ) -> Result<u64> {
        let (verb, usage) = match action {
            Action::Redrive => ("redrive", Operate),
            Action::Discard => ("discard", Administer),
        };
        let address = self.catalog.authorize(caller, named, usage, verb).await?;
        let search = self.within_rights(caller, &address, search, false).await?;
        let (turn, this, caller) =
            (self.searches.take(&caller.account()).await, self.clone(), caller.clone());
        let act = async move {
            let (labels, _turn) =
                (if is_dry_run { Vec::new() } else { this.labels(&address, &search).await? }, turn);
            let count = this.broker.act_on_dead_letters(&address, &search, action, is_dry_run).await?;
            if !is_dry_run && count > 0 {
                let rest = Some(count.saturating_sub(labels.len() as u64))
                    .filter(|rest| *rest > 0)
                    .map(|rest| format!(", and {rest} more"));
                this.record_change(
                    &caller,
                    verb,
                    &address,
                    &format!("{count}: {}{}", labels.join(", "), rest.unwrap_or_default()),
                )
                .await;
            }
            Ok(count)
        };
        if is_dry_run {
            return act.await;
        }
        tokio::spawn(act).await.unwrap_or_else(|_| Err(Error::failed_halfway()))
    }

    /// The ids and subjects of the first that match, as anyone may see them.
    async fn labels(&self, address: &Address, search: &Search) -> Result<Vec<String>> {
        let (anyone, paging) = (
            Caller::owning(&Rbac::default(), ""),
            Paging { after: Default::default(), limit: AUDITED_LETTERS },
        );
        let label = |DeadLetter { message, .. }: DeadLetter<Disclosed>| {
            let subject =
                message.attribute("subject").map(|subject| format!(" ({})", excerpt(&subject, 200)));
            (excerpt(message.id(), 200) + &subject.unwrap_or_default()).replace('\0', "")
        };
        Ok(self.page(&anyone, address, search, paging).await?.0.into_iter().map(label).collect())
    }

    /// Narrows a search to what the caller may see, since even a count tells of it.
    async fn within_rights(
        &self,
        caller: &Caller,
        address: &Address,
        search: Search,
        shows_details: bool,
    ) -> Result<Search> {
        check_search(&search)?;
        let mut sight = None;
        // Messages go on expiring into the dead letters of a system that has lost its role.
        if policy::check(caller, Operate, Target::Deployment).is_err() {
            self.catalog.entitled(|now| now.check_owner(address))?;
            sight = self.sight_of_types(address);
        }
        if (shows_details || search.text.is_some() || search.detail.is_some() || search.cause.is_some())
            && let Some(redacted) = self.exit.sight(caller, address).await?
        {
            sight = Some(
                sight.map_or(redacted.clone(), |first| Arc::new(move |letter| redacted(first(letter)?))),
            );
        }
        Ok(Search { sight, ..search })
    }

    /// Hides the types of a pattern that its owner has no role for.
    fn sight_of_types(&self, address: &Address) -> Option<Sight> {
        let owner = Caller::owning(&self.catalog.rbac(), &address.system);
        let may_have = move |name: &str| policy::check(&owner, Consume, Target::Type(name)).is_ok();
        let is_partial = !may_have(address.pattern()?);
        is_partial.then(|| {
            Arc::new(move |letter: DeadLetter| may_have(letter.message.message_type()).then_some(letter))
                as Sight
        })
    }
}

fn check_search(search: &Search) -> Result<()> {
    if [&search.text, &search.detail].into_iter().flatten().any(|text| text.trim().is_empty()) {
        return Err(Error::invalid("A search's text or detail cannot be blank."));
    }
    if [&search.text, &search.detail, &search.message_id]
        .into_iter()
        .flatten()
        .any(|text| text.contains('\0'))
    {
        return Err(Error::invalid("A search cannot contain NUL; look for \\u0000 instead."));
    }
    Ok(())
}
