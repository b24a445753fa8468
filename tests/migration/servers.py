"""The published servers that run.py compares, and the calls that it makes of each.

No call needs a network: each works on files in FOLDER, or is refused by the server's own checks.
"""

import dataclasses

NO_UPDATE_CHECK = {"FASTMCP_CHECK_FOR_UPDATES": "off"}


@dataclasses.dataclass
class Server:
    package: str
    version: str
    command: str
    calls: list[tuple[str, dict]] = dataclasses.field(default_factory=list)
    variables: dict[str, str] = dataclasses.field(default_factory=NO_UPDATE_CHECK.copy)
    # Bounds that the package lacks, and without which it does not start on its own framework.
    also: tuple[str, ...] = ()
    # Python that makes the files for the calls.
    prepare: str = ""


DOCUMENT = {"filename": "FOLDER/a.docx"}
WORKBOOK = {"path": "FOLDER/a.xlsx"}
PDF = {"pdf_file_path": "FOLDER/a.pdf"}
COLLECTION = {"collection_name": "notes"}
MAKE_PDF = """
import PyPDF2
writer = PyPDF2.PdfWriter()
writer.add_blank_page(100, 100)
writer.write("a.pdf")
"""
# Nothing listens on this port of the server's own loopback.
CLOSED_PORT = "9"

SERVERS = [
    Server(
        "awslabs-aws-documentation-mcp-server",
        "1.2.3",
        "awslabs.aws-documentation-mcp-server",
        [("read_documentation", {"url": "http://127.0.0.1:9/a.html"})],
    ),
    Server("mcp-atlassian", "0.23.1", "mcp-atlassian"),
    Server(
        "office-word-mcp-server",
        "1.1.11",
        "word_mcp_server",
        [
            ("create_document", DOCUMENT),
            ("add_heading", DOCUMENT | {"text": "Plan"}),
            ("add_table", DOCUMENT | {"rows": 1, "cols": 2, "data": [["a", "b"]]}),
            ("get_document_text", DOCUMENT),
            ("get_document_outline", DOCUMENT),
            ("get_document_text", {"filename": "FOLDER/none.docx"}),
        ],
    ),
    Server("excel-mcp-server", "2.2.2", "excel-mcp-server stdio", [("create_workbook", WORKBOOK)]),
    Server(
        "pdf-tools-mcp",
        "0.1.4",
        "pdf-tools-mcp",
        [
            ("get_pdf_info", PDF),
            ("read_pdf_pages", PDF),
            ("merge_pdfs", {"pdf_paths": ["FOLDER/a.pdf"] * 2, "output_path": "FOLDER/b.pdf"}),
            ("search_pdf_info", {"search_id": "none"}),
        ],
        also=("mcp<2",),
        prepare=MAKE_PDF,
    ),
    Server("web-forager", "4.0.0", "web-forager serve", [("web_fetch", {"url": ""})]),
    Server(
        "lean-lsp-mcp",
        "0.32.0",
        "lean-lsp-mcp",
        [("lean_file_outline", {"file_path": "FOLDER/A.lean"}), ("lean_run_code", {"code": "1"})],
    ),
    Server(
        "awslabs-memcached-mcp-server",
        "1.1.1",
        "awslabs.memcached-mcp-server --readonly",
        [("cache_set", {"key": "a", "value": "b"}), ("cache_get", {"key": "a"})],
        variables={"MEMCACHED_PORT": CLOSED_PORT, "MEMCACHED_MAX_RETRIES": "1"},
    ),
    Server(
        "biocontext-kb",
        "0.2.1",
        "biocontext-kb",
        [("bc_get_uniprot_protein_info", {})],
        also=("bibtexparser<2",),
    ),
    Server(
        "office-powerpoint-mcp-server",
        "2.0.7",
        "ppt_mcp_server",
        [
            ("create_presentation", {"id": "talk"}),
            ("add_slide", {"title": "Plan", "presentation_id": "talk"}),
            ("extract_slide_text", {"slide_index": 0, "presentation_id": "talk"}),
            ("get_slide_info", {"slide_index": 7, "presentation_id": "talk"}),
        ],
        also=("mcp<2",),
    ),
    Server(
        "yfmcp",
        "0.14.0",
        "yfmcp",
        [("yfinance_get_analyst_estimates", {"symbol": "A", "sections": ["none"]})],
    ),
    Server(
        "chroma-mcp",
        "0.2.6",
        "chroma-mcp --client-type ephemeral",
        [
            ("chroma_create_collection", COLLECTION),
            ("chroma_get_collection_count", COLLECTION),
            ("chroma_get_documents", COLLECTION),
            ("chroma_list_collections", {}),
            ("chroma_get_collection_count", {"collection_name": "none"}),
        ],
        variables={"ANONYMIZED_TELEMETRY": "False"},
        also=("pydantic<2.12",),
    ),
    Server(
        "mcp-clickhouse",
        "0.7.0",
        "mcp-clickhouse",
        [("run_query", {"query": "select 1"})],
    ),
    Server(
        "markitdown-mcp",
        "0.0.1a8",
        "markitdown-mcp",
        [
            ("convert_to_markdown", {"uri": "data:text/html,<h1>Plan</h1>"}),
            ("convert_to_markdown", {"uri": "file://FOLDER/none.txt"}),
        ],
    ),
    Server(
        "mcp-server-motherduck",
        "1.1.0",
        "mcp-server-motherduck --db-path :memory: --read-write",
        [
            ("execute_query", {"sql": "create table t as select 1 n, date '2026-01-02' d"}),
            ("execute_query", {"sql": "select * from t"}),
            ("list_columns", {"table": "t"}),
            ("execute_query", {"sql": "select none from t"}),
        ],
    ),
]
