//! Receiving and settling.

use std::time::Duration;

use super::{
    Caller, Code, Delivery, Error, Gateway, Reservation, Result, Settled, Settlement, Target, access::Use,
};
use crate::{
    broker::{Handover, Receive, Refusal, Token},
    model::subscription::{Address, DELAY_SECONDS, LOCK_SECONDS, WAIT_SECONDS, within},
    telemetry::Flow,
};

const MAX_REASON_CHARACTERS: usize = 4096;

pub struct ReceiveOptions<'a> {
    pub max_messages: u32,
    pub wait_seconds: Option<u32>,
    pub lock_seconds: Option<u32>,
    /// The token of a message to acknowledge first.
    pub acknowledge: Option<&'a str>,
}

pub struct Received {
    pub deliveries: Vec<Delivery>,
    /// To be held until the answer has been written.
    pub memory: Reservation,
}

impl Gateway {
    /// Returns as soon as there are messages, or none when the wait is over.
    pub async fn receive(
        &self,
        caller: &Caller,
        target: Target<'_>,
        options: ReceiveOptions<'_>,
    ) -> Result<Received> {
        let address = self.authorize(caller, target, Use::Consume)?;
        let receive = self.check_receive(&options)?;
        let mut place = self.parking.reserve_nothing(&address.system);
        if !receive.wait.is_zero() && !place.grow(1) {
            return Err(Error::new(
                Code::Overloaded,
                "Too many receives are waiting (limits.parked_receives); try again shortly.",
            ));
        }
        let is_still_allowed = || {
            let is_same = self.authorize(&self.reidentify(caller)?, target, Use::Consume)? == address;
            is_same.then_some(()).ok_or_else(|| {
                Error::new(
                    Code::MissingRole,
                    "The token's subject now belongs to another system; call again.",
                )
            })
        };
        let received = self.receive_while(&address, receive, is_still_allowed).await?;
        if options.acknowledge.is_some() {
            self.metrics.count(Flow::Acknowledged, &address.system, address.stream(), 1);
        }
        Ok(received)
    }

    /// A role that is taken away ends the wait, and any message on its way goes back.
    pub(super) async fn receive_while(
        &self,
        address: &Address,
        receive: Receive,
        is_allowed: impl Fn() -> Result<()>,
    ) -> Result<Received> {
        let mut rbac_changed = self.rbac_changed.subscribe();
        let mut receiving = std::pin::pin!(self.broker.receive(address, receive));
        loop {
            tokio::select! {
                biased;
                _ = rbac_changed.changed() => is_allowed()?,
                handover = &mut receiving => return self.take(address, handover?),
            }
        }
    }

    /// One outcome for each token, in order.
    pub async fn settle(
        &self,
        caller: &Caller,
        target: Target<'_>,
        tokens: &[impl AsRef<str>],
        how: Settlement,
    ) -> Result<Vec<std::result::Result<Settled, Refusal>>> {
        let address = self.authorize(caller, target, Use::Consume)?;
        let most = self.config.limits.batch_messages;
        if tokens.len() > most {
            return Err(Error::new(
                Code::TooLarge,
                format!("The batch has more than {most} tokens (limits.batch_messages)."),
            ));
        }
        check_settlement(&how).map_err(Error::invalid)?;
        self.settle_at(
            &address,
            tokens.iter().map(|token| Token::parse(token.as_ref().trim())).collect(),
            how,
        )
        .await
    }

    pub(super) async fn settle_at(
        &self,
        address: &Address,
        tokens: Vec<Option<Token>>,
        how: Settlement,
    ) -> Result<Vec<std::result::Result<Settled, Refusal>>> {
        let acknowledges = matches!(how, Settlement::Acknowledge);
        let outcomes = self.broker.settle(address, tokens, how).await?;
        let acknowledged =
            outcomes.iter().filter(|outcome| acknowledges && **outcome == Ok(Settled::Now)).count();
        self.metrics.count(Flow::Acknowledged, &address.system, address.stream(), acknowledged);
        Ok(outcomes)
    }

    /// Without room for the answer, the messages go back and the delivery does not count.
    fn take(&self, address: &Address, handover: Handover) -> Result<Received> {
        let mut memory = self.memory.reserve_nothing(&address.system);
        if !memory.grow(handover.bytes()) {
            return Err(Error::out_of_memory());
        }
        let deliveries = handover.accept();
        if let Some(first) = deliveries.first() {
            self.metrics.count(Flow::Delivered, &address.system, address.stream(), deliveries.len());
            self.metrics
                .delivery_seconds
                .observe(self.now().since(first.message.accepted_at()).as_secs_f64());
        }
        if let Some(traces) = &self.traces {
            for Delivery { message, .. } in &deliveries {
                if let Some(parent) = message.tracing().traceparent {
                    traces.delivered(&parent, address.stream(), &address.system, message.id());
                }
            }
        }
        Ok(Received { deliveries, memory })
    }

    fn check_receive(&self, options: &ReceiveOptions<'_>) -> Result<Receive> {
        let wait_seconds = options.wait_seconds.unwrap_or(self.config.subscription_defaults.wait_seconds);
        let most = self.config.limits.batch_messages as u32;
        let max_messages = within("maxMessages", options.max_messages, 1..=most);
        let lock_seconds = options.lock_seconds.map(|seconds| within("lockSeconds", seconds, LOCK_SECONDS));
        Ok(Receive {
            pushed_with: None,
            max_bytes: self.config.limits.batch_bytes,
            max_messages: max_messages
                .map_err(|problem| Error::invalid(format!("{problem} (limits.batch_messages)")))?
                as usize,
            lock_seconds: lock_seconds.transpose().map_err(Error::invalid)?,
            wait: Duration::from_secs(
                within("waitSeconds", wait_seconds, WAIT_SECONDS).map_err(Error::invalid)?.into(),
            ),
            acknowledge: options
                .acknowledge
                .map(|token| Token::parse(token.trim()).ok_or(Refusal::Invalid))
                .transpose()?,
        })
    }
}

fn check_settlement(how: &Settlement) -> std::result::Result<(), String> {
    match how {
        Settlement::Release { delay_seconds, .. } => {
            within("delaySeconds", *delay_seconds, DELAY_SECONDS).map(drop)
        }
        Settlement::Renew { lock_seconds: Some(seconds) } => {
            within("lockSeconds", *seconds, LOCK_SECONDS).map(drop)
        }
        Settlement::Reject { detail: Some(reason) }
            if reason.chars().count() > MAX_REASON_CHARACTERS || reason.contains('\0') =>
        {
            Err(format!("reason takes at most {MAX_REASON_CHARACTERS} characters, and no NUL"))
        }
        _ => Ok(()),
    }
}
