import assert from "node:assert/strict";
import { AzureKeyCredential, AzureSASCredential, EventGridPublisherClient, generateSharedAccessSignature } from "@azure/eventgrid";
import { EventGridReceiverClient, EventGridSenderClient } from "@azure/eventgrid-namespaces";

const { GATEWAY, KEY, TOKEN, INVOICE } = process.env;
const endpoint = `${GATEWAY}/topics/orders/api/events`;
const [type, data] = ["invoice.booked.v1", JSON.parse(INVOICE)];
const key = new AzureKeyCredential(KEY);
const inAnHour = Date.now() + 3_600_000;
const sas = new AzureSASCredential(await generateSharedAccessSignature(endpoint, key, new Date(inAnHour)));
const bearer = { getToken: async () => ({ token: TOKEN, expiresOnTimestamp: inAnHour }) };

for (const credential of [key, sas, bearer]) {
  const event = { eventType: type, subject: "/i/1", dataVersion: "1", data };
  await new EventGridPublisherClient(endpoint, "EventGrid", credential).send([event]);
}
await new EventGridPublisherClient(endpoint, "CloudEvent", key).send([{ type, source: "/s", data }]);
const stranger = new EventGridPublisherClient(endpoint, "CloudEvent", new AzureKeyCredential("b3RoZXI="));
await assert.rejects(stranger.send([{ type, source: "/s", data }]), { statusCode: 401 });

const event = (id) => ({ id, type, source: "/s", specVersion: "1.0", time: new Date(), data });
await new EventGridSenderClient(GATEWAY, key, "orders").sendEvents(event("one"));
await new EventGridSenderClient(GATEWAY, bearer, "orders").sendEvents([event("two"), event("three")]);

const receiver = new EventGridReceiverClient(GATEWAY, key, "orders", "all");
const { details } = await receiver.receiveEvents({ maxEvents: 100 });
for (const each of details) assert.deepEqual(each.event.data, data);
const tokens = details.map((each) => each.brokerProperties.lockToken);
assert.deepEqual((await receiver.renewEventLocks(tokens)).succeededLockTokens, tokens);
const results = [
  await receiver.releaseEvents(tokens.slice(0, 1), { releaseDelay: "10" }),
  await receiver.rejectEvents(tokens.slice(1, 2)),
  await receiver.acknowledgeEvents(tokens.slice(2)),
];
console.log(`settled ${results.flatMap((result) => result.succeededLockTokens).length}`);
