import html

from markdown_it import MarkdownIt

from tasks import report


def test_a_file_name_stays_text():
    name = "![x](http://example.org/x) <img src=x> *a* | `b` www.example.org &amp;"
    markdown = report.download({"files": [{"name": name, "size": 1, "digest": "0", "max_documents": None}]})
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    assert f"<td>{html.escape(name)}</td>" in page
    assert page.count("<td>") == 4
