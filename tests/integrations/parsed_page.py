"""A review page, read into its tags, its tree's rows and the text of each pane."""

from html.parser import HTMLParser


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.rows = []
        self._texts_by_pane = {}
        self._pane = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        self._texts_by_pane.setdefault(self._pane, []).append(" ")
        if tag == "section":
            self._pane = attributes["id"]
        if attributes.get("role") == "treeitem":
            self.rows.append((int(attributes["aria-level"]), attributes["href"][1:]))

    def handle_endtag(self, tag):
        if tag == "section":
            self._pane = ""

    def handle_data(self, data):
        self._texts_by_pane.setdefault(self._pane, []).append(data)

    def pane(self, name):
        return " ".join("".join(self._texts_by_pane[name]).split())

    def decision(self, name):
        [text] = [self.pane(pane) for _, pane in self.rows if self.pane(pane).startswith(f"{name} ")]
        return text
