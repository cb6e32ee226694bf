// The app in a notebook, where a kernel answers.

import { mount } from "./app.js";
import { Store } from "./store.js";

const PATIENCE_MS = 5000;

/** `shown` has the widget's views. The kernel lets go of a workbench that the page shows nowhere. */
const widget = (shown) => ({
  render({ model, el }) {
    const client = Math.random().toString(36).slice(2);
    const waiting = new Map();
    let [serial, silence] = [0, 0];
    const ask = (action, parameters = {}, buffers = []) =>
      new Promise((resolve, reject) => {
        waiting.set(++serial, { resolve, reject });
        silence ||= setTimeout(() => store.update({ isUnanswered: true }), PATIENCE_MS);
        model.send({ client, serial, action, parameters, shown: shown.size }, undefined, buffers);
      });
    const store = new Store(ask, true);
    const receive = (message, [buffer]) => {
      silence = clearTimeout(silence);
      if (store.state.isUnanswered) store.update({ isUnanswered: false });
      const content = JSON.parse(new TextDecoder().decode(buffer));
      // A view has shown its own change already, and may have made another since.
      if (!message.serial) return message.client === client || store.update(content);
      if (message.client !== client) return;
      const { resolve, reject } = waiting.get(message.serial);
      waiting.delete(message.serial);
      (message.failed ? reject : resolve)(content);
    };
    shown.add(client);
    model.on("msg:custom", receive);
    el.append(mount(store, model.get("view")));
    ask("state").then((state) => store.update(state));
    return () => {
      model.off("msg:custom", receive);
      shown.delete(client);
      model.send({ action: "leave", shown: shown.size });
    };
  },
});

export default () => widget(new Set());
