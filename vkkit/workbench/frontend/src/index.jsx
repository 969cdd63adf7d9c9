import { render } from "preact";
import { App } from "./app.jsx";
import { Link } from "./link.js";
import { Recording } from "./profile.jsx";
import "./style.css";

// anywidget calls this once for each workbench, and `render` for each place that shows it.
export default () => {
  let link;
  return {
    initialize({ model }) {
      link = new Link(model);
    },
    render({ el }) {
      render(link.state.profile ? <Recording link={link} /> : <App link={link} />, el);
      return () => render(null, el);
    },
  };
};
