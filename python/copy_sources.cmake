# Makes the Python sources in PACKAGE those of SOURCES, subpackages included.
file(GLOB_RECURSE wanted RELATIVE ${SOURCES} ${SOURCES}/*.py ${SOURCES}/py.typed)
file(GLOB_RECURSE stale RELATIVE ${PACKAGE} ${PACKAGE}/*.py)
list(REMOVE_ITEM stale ${wanted})
foreach(name IN LISTS stale) # A module that has moved could still be imported, or hide its successor.
  file(REMOVE ${PACKAGE}/${name})
endforeach()
foreach(name IN LISTS wanted)
  get_filename_component(folder ${PACKAGE}/${name} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(COPY_FILE ${SOURCES}/${name} ${PACKAGE}/${name} ONLY_IF_DIFFERENT)
endforeach()
