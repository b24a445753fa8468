"""The words of SQL that decide whether a statement only reads."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A query that only reads has none of these words, except inside quotes.
WRITING = _words("""
    alter checkpoint commit create dbcc delete drop exec execute grant insert into kill merge
    nextval reconfigure revoke rollback shutdown truncate update waitfor
""")

# Keywords and types that a bracket may follow.
BEFORE_BRACKETS = _words("""
    all and any array as between by case cube distinct else except exists filter from group having
    ilike in intersect is join lateral like limit materialized not offset on or over rollup row
    select sets some then top union using values when where within
    bit char character datetime datetime2 decimal float nchar number numeric nvarchar time
    timestamp timestamptz varbinary varchar varchar2 varying
""")

# Functions of PostgreSQL, MySQL, SQLite and SQL Server that change nothing and open no file.
PURE_FUNCTIONS = _words("""
    array_agg avg bit_and bit_or bool_and bool_or corr count count_big covar_pop covar_samp every
    group_concat grouping json_agg json_arrayagg json_group_array json_group_object json_object_agg
    json_objectagg jsonb_agg jsonb_object_agg max median min mode percentile_cont percentile_disc
    stddev stddev_pop stddev_samp stdev string_agg sum total var_pop var_samp variance

    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
    row_number

    cast coalesce convert greatest if ifnull iif isnull least nullif nvl pg_typeof try_cast typeof

    abs acos asin atan atan2 cbrt ceil ceiling cos degrees div exp floor ln log log10 log2 mod pi
    pow power radians rand random round sign sin sqrt tan trunc width_bucket

    ascii btrim char_length character_length charindex chr concat concat_ws format hex initcap instr
    lcase left len length locate lower lpad ltrim md5 octet_length position printf quote
    regexp_like regexp_match regexp_matches regexp_replace regexp_substr replace reverse right rpad
    rtrim split_part starts_with string_to_array strpos substr substring substring_index to_char
    to_number translate trim ucase upper

    age curdate current_date current_time current_timestamp date date_add date_format date_part
    date_sub date_trunc dateadd datediff datename datepart day dayofweek extract from_unixtime
    getdate getutcdate hour julianday last_day make_date make_interval minute month now quarter
    second str_to_date strftime timestampdiff timezone to_date to_timestamp unix_timestamp unixepoch
    week weekday year

    array_length array_position array_to_string cardinality generate_series json_array
    json_array_elements json_array_length json_build_array json_build_object json_each json_extract
    json_extract_path_text json_object json_type json_unquote json_valid json_value
    jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_object jsonb_each
    jsonb_object_keys jsonb_typeof row_to_json to_json to_jsonb unnest

    current_database current_schema plainto_tsquery to_tsquery to_tsvector ts_rank version
""")
