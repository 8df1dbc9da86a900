// Reads a delivery from standard input as a Node webhook would, and prints its first event's type.
import { text } from "node:stream/consumers";
import { EventGridDeserializer } from "@azure/eventgrid";

const [deserializer, body] = [new EventGridDeserializer(), await text(process.stdin)];
const isCloudEvent = process.argv[2] === "cloudEvents";
const [event] = await (isCloudEvent ? deserializer.deserializeCloudEvents(body) : deserializer.deserializeEventGridEvents(body));
console.log(event.type ?? event.eventType);
