"""The files of saved results and cases. `schema` lists their keys, which no change to the code may alter."""
