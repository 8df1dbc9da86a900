//! Continues a publisher's trace: a span for the publish, and one for each delivery.
//! The standard `OTEL_*` variables turn it on and configure it. A message without a `traceparent` costs nothing.

use std::{collections::HashMap, time::SystemTime};

use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanKind, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let is_set = |name| std::env::var_os(name).is_some();
        if !is_set("OTEL_EXPORTER_OTLP_ENDPOINT") && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            return Ok(None);
        }
        let resource = if is_set("OTEL_SERVICE_NAME") {
            Resource::builder()
        } else {
            Resource::builder().with_service_name("postern")
        };
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        Ok(Some(Self { tracer: provider.tracer("postern"), provider }))
    }

    pub fn published(
        &self,
        traceparent: &str,
        started: SystemTime,
        stream: &str,
        system: &str,
        messages: usize,
    ) {
        let count = KeyValue::new("messaging.batch.message_count", messages as i64);
        self.record(traceparent, ("publish", SpanKind::Server), started, [stream, system], count);
    }

    pub fn delivered(&self, traceparent: &str, stream: &str, system: &str, message_id: &str) {
        let id = KeyValue::new("messaging.message.id", message_id.to_owned());
        self.record(traceparent, ("deliver", SpanKind::Producer), SystemTime::now(), [stream, system], id);
    }

    /// Blocks while it sends what is left.
    pub fn flush(&self) {
        _ = self.provider.shutdown();
    }

    fn record(
        &self,
        traceparent: &str,
        (operation, kind): (&'static str, SpanKind),
        started: SystemTime,
        [stream, system]: [&str; 2],
        detail: KeyValue,
    ) {
        let parent = TraceContextPropagator::new()
            .extract(&HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]));
        let attributes = [
            ("messaging.system", "postern"),
            ("messaging.operation.name", operation),
            ("messaging.destination.name", stream),
            ("messaging.client.id", system),
        ];
        let attributes =
            attributes.into_iter().map(|(key, value)| KeyValue::new(key, value.to_owned())).chain([detail]);
        let span = self
            .tracer
            .span_builder(format!("{operation} {stream}"))
            .with_kind(kind)
            .with_start_time(started)
            .with_attributes(attributes);
        span.start_with_context(&self.tracer, &parent).end();
    }
}
