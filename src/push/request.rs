//! What a delivery looks like: its body, its headers, and its proof of origin.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Method, Request};
use siphasher::sip128::{Hasher128, SipHasher13};
use url::Url;

use super::{
    azure,
    pusher::Pusher,
    records::{render, routing_record},
    sender::{JSON, Outcome, set},
};
use crate::{
    gateway::{Delivery, Disclosed},
    model::{
        destination::Handler,
        event::Schema,
        filter::Key,
        push::{Format, Property},
    },
};

impl Pusher {
    /// `None` if there is nothing to send for it.
    pub async fn deliver(&self, batch: &[Delivery]) -> Option<Outcome> {
        let (first, sender) = (&batch[0], |request| self.send_authorized(request));
        if let Some(log) = self.push.operator.as_ref().and_then(|operator| operator.routing_log.as_ref()) {
            return Some(
                azure::enqueue(&self.destination, &routing_record(log, &first.message)?, sender).await,
            );
        }
        let format = self.format_of(&first.message);
        Some(match self.push.handler {
            Handler::StorageQueue => {
                azure::enqueue(&self.destination, &STANDARD.encode(render(&first.message, format)), sender)
                    .await
            }
            Handler::ServiceBus | Handler::EventHub => {
                let of_pattern = self
                    .address
                    .pattern()
                    .map(|_| ("x-messagingapi-messagetype", first.message.message_type().to_string()));
                let properties = self
                    .event_grid_headers(first)
                    .into_iter()
                    .chain(of_pattern)
                    .chain(self.properties(Some(&first.message)));
                self.send_authorized(azure::broker_message(
                    &self.destination,
                    &delivery_id(batch),
                    &render(&first.message, format),
                    properties,
                ))
                .await
            }
            Handler::Webhook | Handler::AzureFunction | Handler::Relay => {
                self.send_authorized(self.notification(batch, format)).await
            }
        })
    }

    /// `None` where each event goes out in the schema that it came in.
    pub fn fixed_format(&self) -> Option<Format> {
        let topic = self.shared.gateway.config.topics.get(&self.address.topic);
        let default = match (&self.address.message_type, self.push.handler) {
            (None, _) => topic.and_then(|topic| topic.output_schema.or(topic.input_schema)).map(format_for),
            // The trigger binds only Event Grid's two schemas.
            (_, Handler::AzureFunction) => Some(Format::EventGrid),
            _ => Some(Format::Message),
        };
        self.push.format.or(default)
    }

    pub fn format_of(&self, message: &Disclosed) -> Format {
        self.fixed_format().unwrap_or_else(|| format_for(message.schema()))
    }

    /// A request to the endpoint with the owner's headers.
    pub fn request(&self, method: Method, message: Option<&Disclosed>) -> Request {
        let mut request = Request::new(method, self.destination.url.clone());
        for (name, value) in self.properties(message) {
            set(&mut request, name, &value);
        }
        request
    }

    pub fn origin(&self) -> &str {
        let config = &self.shared.gateway.config;
        config
            .push
            .origin
            .as_deref()
            .or(config.public_url.as_ref().and_then(Url::host_str))
            .unwrap_or("postern")
    }

    /// Standard Webhooks: the id, the time and the body, signed with each live secret.
    pub fn sign_and_attach(&self, request: &mut Request, id: &str, body: String) {
        let now = self.shared.gateway.now();
        let seconds = now.to_utc().timestamp().to_string();
        let sign = |key: Vec<u8>| {
            let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
            for part in [id, ".", &seconds, ".", &body] {
                context.update(part.as_bytes());
            }
            format!("v1,{}", STANDARD.encode(context.sign()))
        };
        let signatures: Vec<_> =
            self.settings.signing.iter().flat_map(|signing| signing.keys(now)).map(sign).collect();
        set(request, "webhook-id", id);
        set(request, "webhook-timestamp", &seconds);
        set(request, "webhook-signature", &signatures.join(" "));
        *request.body_mut() = Some(body.into());
    }

    fn notification(&self, batch: &[Delivery], format: Format) -> Request {
        let (first, is_batched) = (&batch[0], self.push.max_batch_messages > 1);
        let only = (batch.len() == 1).then_some(&first.message);
        let mut request = self.request(Method::POST, only);
        for (name, value) in self.event_grid_headers(first) {
            set(&mut request, name, &value);
        }
        if self.address.message_type.is_some()
            && batch.iter().all(|each| each.message.message_type() == first.message.message_type())
        {
            set(&mut request, "x-messagingapi-messagetype", first.message.message_type());
        }
        if let Some(message) = only {
            set(&mut request, "x-messagingapi-messageid", message.id());
            set(&mut request, "x-messagingapi-deliverycount", &first.delivery_count.to_string());
            for (name, value) in message.parts().tracing().headers() {
                set(&mut request, name, &value);
            }
        }
        let content_type = match format {
            Format::CloudEvents if is_batched => "application/cloudevents-batch+json; charset=utf-8",
            Format::CloudEvents => "application/cloudevents+json; charset=utf-8",
            _ => JSON,
        };
        set(&mut request, "content-type", content_type);
        if format == Format::CloudEvents {
            // Azure sends the first, and the specification asks for the second.
            set(&mut request, "origin", self.origin());
            set(&mut request, "webhook-request-origin", self.origin());
        }
        if let Some(signature) = azure::shared_access_signature(&self.destination) {
            set(&mut request, "servicebusauthorization", &signature);
        }
        let body =
            batch.iter().map(|delivery| render(&delivery.message, format)).collect::<Vec<_>>().join(",");
        self.sign_and_attach(
            &mut request,
            &delivery_id(batch),
            if is_batched || format == Format::EventGrid { format!("[{body}]") } else { body },
        );
        request
    }

    fn event_grid_headers(&self, delivery: &Delivery) -> [(&str, String); 6] {
        let is_versioned = delivery.message.schema() == Schema::EventGrid;
        [
            ("aeg-event-type", "Notification".into()),
            ("aeg-subscription-name", self.address.name.to_ascii_uppercase()),
            ("aeg-delivery-count", (delivery.delivery_count - 1).to_string()),
            (
                "aeg-data-version",
                is_versioned.then(|| delivery.message.attribute("dataversion")).flatten().unwrap_or_default(),
            ),
            ("aeg-metadata-version", "1".into()),
            ("aeg-output-event-id", delivery.message.id().into()),
        ]
    }

    fn properties<'a>(&'a self, message: Option<&'a Disclosed>) -> impl Iterator<Item = (&'a str, String)> {
        self.push.headers.iter().filter_map(move |(name, property)| match property {
            Property::Static(text) => Some((name.as_str(), text.clone())),
            Property::Dynamic { from } => Some((name.as_str(), Key::parse(from).ok()?.text_in(message?)?)),
        })
    }
}

fn format_for(schema: Schema) -> Format {
    if schema == Schema::EventGrid { Format::EventGrid } else { Format::CloudEvents }
}

/// The same on every retry, and different for two messages to which publishers gave one id.
fn delivery_id(batch: &[Delivery]) -> String {
    let mut hasher = SipHasher13::new();
    for Delivery { message, .. } in batch {
        std::hash::Hash::hash(
            &(message.accepted_at().0, message.id(), message.parts().attributes, message.data()),
            &mut hasher,
        );
    }
    format!("msg_{:032x}", hasher.finish128().as_u128())
}
